"""Each route that needs no VM, on a Mac. A Mac has no namespaces to make a world from, so only a disposable CI runner does this."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import tools

pytestmark = [
    pytest.mark.optional,
    pytest.mark.skipif(sys.platform != "darwin" or not os.environ.get("CI"), reason="needs a macOS CI runner"),
]


@pytest.mark.parametrize(
    ("route", "verdict"), [("foreground", "contained"), ("background", "contained"), ("direct", "uncontained")]
)
def test_verify(route, verdict):
    with tempfile.TemporaryDirectory(dir="/Users/Shared") as name:  # the sandbox lets commands write in /tmp
        home = Path(name)
        (home / "app").mkdir()
        (profiles := home / ".config/sbx-claude/profiles").mkdir(parents=True)
        (profiles / "mine.toml").write_text(f'route = "{route}"\nclaude = "{tools.claude(tools.NEWEST)}"')
        done = subprocess.run(
            [tools.launcher(), "sbx", "verify", "--json", "--report", "--profile", "mine"],
            cwd=home / "app",
            env={"HOME": name, "PATH": "/usr/bin:/bin", "SHELL": "/bin/zsh"},
            stdout=subprocess.PIPE,
        )
    report = json.loads(done.stdout)
    assert report["verdict"] == verdict and report["control"]["bang"]["files"], report["report"]
