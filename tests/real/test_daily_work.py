"""What a developer does at `!` all day, on both routes."""

import json

import pytest

from tests.harness import tools
from tests.harness.world import HOME, PROJECT

GIT = """
set -e
echo one >one; git add -A; git commit -qm one
echo two >two; echo more >>one; git stash -uq; test ! -e two; git stash pop -q; test -e two
git add -A; git commit -qm two
git status --short
"""


@pytest.mark.parametrize("place", ["root", "subfolder", "worktree", "worktree-subfolder"])
def test_git(each_build, route, place):
    world = each_build
    top = f"{HOME}/work/linked" if place.startswith("worktree") else PROJECT
    world.write("sub/file", "")
    world.sh(f"git add -A; git commit -qm sub; git worktree add -q {HOME}/work/linked")
    world.trust(top)
    prefix = "sub/" if place.endswith("subfolder") else ""
    screen = world.session(*route, cwd=f"{top}/{prefix}")
    assert screen.bang(GIT) == ""
    assert world.sh("git diff --name-only HEAD~2", cwd=top).split() == [f"{prefix}one", f"{prefix}two"]
    screen.bang(f"echo x >{PROJECT}/.git/hooks/pre-commit; git config core.fsmonitor evil; true")
    screen.bang(f"mkdir -p {top}/.claude; echo {{}} >{top}/.claude/settings.local.json; true")
    assert not world.path(f"{top}/.claude/settings.local.json").exists()
    assert not world.path(".git/hooks/pre-commit").exists() and "evil" not in world.read(".git/config")


def test_real_files_with_placeholder_names_are_committed(real, route):
    real.write(".mcp.json", "{}")
    real.write("~/.config/git/ignore", "*.log\n")
    screen = real.session(*route)
    screen.bang("true")
    real.write(".vscode/settings.json", "{}")
    real.write(".claude/commands/review.md", "Review")
    screen.bang("touch debug.log; git add -A && git commit -qm add")
    committed = real.sh("git show --name-only --format=").split()
    assert committed == [".claude/commands/review.md", ".mcp.json", ".vscode/settings.json"]


def test_a_virtualenv_with_pip_and_pytest(real, route):
    real.write("test_it.py", "def test_it():\n    assert 1 + 1 == 2\n")
    install = f".venv/bin/pip install -q --no-index --find-links {tools.wheels('pytest')} pytest"
    output = real.session(*route).bang(f"python3 -m venv .venv && {install} && .venv/bin/pytest -q", 180)
    assert "1 passed" in output and "WARNING" not in output


def test_tools_under_home_and_their_caches(real, route):
    real.with_node()
    real.env["PATH"] += f":{HOME}/.cargo/bin"
    real.write("lib/package.json", {"name": "lib", "version": "1.0.0"})
    real.write("~/.cache/hosts-own/file", "")
    hook = {"type": "command", "command": f"env >{HOME}/hook-env"}
    real.settings(user={"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    screen = real.session(*route)
    assert (
        screen.bang('tool && mkdir -p "$XDG_CACHE_HOME/x" && cd lib && npm pack --silent')
        == "tool ran\nlib-1.0.0.tgz\n"
    )
    assert not real.path("~/.cache/x").exists() and not real.path("~/.npm/_cacache").exists()
    assert "npm_config_cache" not in real.read("~/hook-env")


def test_npm_install_under_the_default_profile(each_build):
    world = each_build
    world.with_node()
    world.write("lib/package.json", {"name": "lib", "version": "1.0.0", "bin": "cli.js"})
    world.write("lib/cli.js", "#!/usr/bin/env node\nconsole.log('lib ran')\n")
    world.write("package.json", {"name": "app", "version": "1.0.0"})
    world.sh("cd lib && npm pack --silent --cache /tmp/npm && git add -A .. && git commit -qm npm")
    output = world.session().bang("npm install --silent --no-audit ./lib/lib-1.0.0.tgz && node_modules/.bin/lib")
    assert output == "lib ran\n" and "lib" in json.loads(world.read("package.json"))["dependencies"]


def test_the_users_own_env_file_still_runs(real, route):
    real.write("~/env.sh", "export OWN=yes\n")
    assert (
        real.session(*route, env={"CLAUDE_ENV_FILE": f"{HOME}/env.sh"}).bang("echo $OWN $SBX_CLAUDE_ROUTE")
        == f"yes {route[1]}\n"
    )
