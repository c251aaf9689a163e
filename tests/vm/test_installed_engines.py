"""Lima and Apple `container` themselves, where they are installed. These download an image, so they use the network."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import need
from tests.harness import tools


@pytest.mark.optional
@pytest.mark.parametrize(("backend", "program"), [("lima", "limactl"), ("apple", "container")])
def test_the_guest_shares_only_the_project(backend, program):
    need(program, "npm")
    if backend == "apple" and sys.platform != "darwin":
        pytest.skip("needs macOS")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # short, for Lima's sockets
        home = Path(name).resolve()
        (home / "app").mkdir()
        (home / "secret").write_text("canary")
        (home / ".config/sbx-claude/profiles").mkdir(parents=True)
        profile = f'extends = "vm"\nclaude = "{tools.claude(tools.NEWEST)}"\nvm.backend = "{backend}"'
        (home / ".config/sbx-claude/profiles/mine.toml").write_text(profile)

        def vm(*args):
            argv = [tools.launcher(), "--profile", "mine", "sbx", "vm", *args]
            return subprocess.run(
                argv,
                cwd=home / "app",
                env={"HOME": str(home), "PATH": os.environ["PATH"]},
                text=True,
                stdout=subprocess.PIPE,
            )

        try:
            done = vm("shell", "--", "sh", "-c", f"claude --version; touch made; cat {home}/secret; exit 7")
            assert (done.returncode, done.stdout) == (7, f"{tools.NEWEST} (Claude Code)\n")
            assert (home / "app/made").stat().st_uid == os.getuid()
        finally:
            assert vm("remove", "--yes").returncode == 0
