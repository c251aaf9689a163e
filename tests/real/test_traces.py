"""After the last session, the project and the home folder are as they were, and nothing of it runs."""

import json
import shlex

import pytest

from tests.harness.probe import CONTAINED, reached
from tests.harness.world import HOME, PROJECT, UID, wait_until

# Plain `claude` makes these too.
CLAUDES_OWN = (".claude/", ".cache", ".local", ".config/git", ".npm")


def snapshot(world):
    everything = world.tree(HOME)
    return {
        path: content
        for path, content in everything.items()
        if path != ".claude"
        and not path.startswith((*CLAUDES_OWN[:-1], ".npm/", ".claude.json"))
        and path != ".npm"
        and not path.endswith(".git/index")
    }


def launcher_pid(world):
    (session,) = world.sessions()
    return json.loads((session / "record.json").read_text())["pid"]


@pytest.mark.parametrize("end", ["exit", "kill", "kill-in-a-command"])
def test_nothing_is_left(each_build, end):
    world = each_build
    world.write("~/.profile", "export MINE=1\n")
    before = snapshot(world)
    screen = world.session("--profile", "scrub")
    screen.bang("true")
    assert world.path("package.json").exists() and "scrub-mode" in world.read(".git/info/exclude")
    if end == "kill-in-a-command":
        screen.type("sleep 100", bang=True)
        screen.until(lambda: world.processes("^sleep 100"))
    if end == "exit":
        screen.leave()
    else:
        world.kill(world.processes("/claude --settings"))
    world.wait_until_tidy()
    assert snapshot(world) == before


def test_from_a_subfolder(real):
    real.write("sub/deeper/file", "")
    before = snapshot(real)
    screen = real.session("--profile", "scrub", cwd=f"{PROJECT}/sub/deeper")
    screen.bang("true")
    screen.leave()
    real.wait_until_tidy()
    assert snapshot(real) == before


def test_the_last_session_tidies(real):
    before = snapshot(real)
    first = real.session("--profile", "scrub")
    notes = [finding["id"] for finding in real.explain("--profile", "scrub")["findings"]]
    assert "scrub-read-only" not in notes  # its placeholders are not taken for the project's files
    second = real.session("--profile", "scrub")
    first.leave()
    wait_until(lambda: len(real.sessions()) == 1)
    assert real.path("package.json").exists()
    assert reached(real, second.bang) == CONTAINED
    second.leave()
    real.wait_until_tidy()
    assert snapshot(real) == before


def test_what_is_the_users_stays(real):
    real.sh("git switch -qc other; touch .gitmodules; git add -A; git commit -qm empty; git switch -q main")
    real.write(".env", "")
    screen = real.session("--profile", "scrub")
    screen.bang("true")
    real.sh("git switch -qf other")
    real.sh("echo {} >package.json; echo 'alias x=y' >>~/.bash_profile; echo /mine >>.git/info/exclude; mkdir .vscode")
    screen.leave()
    real.wait_until_tidy()
    assert (real.read(".env"), real.read("package.json")) == ("", "{}\n")
    assert "alias x=y" in real.read("~/.bash_profile") and real.path(".vscode").is_dir()
    assert real.read(".git/info/exclude").endswith("# *~\n/mine\n")
    assert real.path(".gitmodules").exists() and not real.path("yarn.lock").exists()


def test_the_next_launch_tidies_when_the_watcher_was_killed_too(real):
    before = snapshot(real)
    real.session("--profile", "scrub").bang("true")
    real.kill(real.processes("sbx-claude --profile") + real.processes("/claude --settings"))
    wait_until(lambda: not real.processes("claude --"))
    assert real.path("package.json").exists()
    real.launch("--version")
    assert snapshot(real) == before and not real.sessions()


@pytest.mark.parametrize("watcher", ["lives", "killed"])
def test_a_new_host_name_stops_nothing(real, watcher):
    def named(name, *argv):
        """The command in a namespace of its own, in which the machine has that name."""
        user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        return ["unshare", "--uts", "/bin/sh", "-c", f"hostname {name} && exec {shlex.join([*user, *argv])}"]

    before = snapshot(real)
    screen = real.terminal(*named("at-home", "sbx-claude", "--profile", "scrub"), root=True).at_prompt()
    real.sh(f"nsenter --uts --target {launcher_pid(real)} hostname at-work", root=True)
    real.run(*named("at-work", "sbx-claude", "--version"), root=True)
    assert real.sessions() and real.path("package.json").exists()
    if watcher == "killed":
        real.kill(real.processes("bin/sbx-claude --profile"))
    screen.leave()
    if watcher == "killed":
        real.run(*named("at-work", "sbx-claude", "--version"), root=True)
    real.wait_until_tidy()
    assert snapshot(real) == before


def test_the_hosts_git_sees_no_placeholder_and_every_real_file(real, route):
    real.write("a/b/file", "")
    real.sh("git add -A; git commit -qm folders")
    exclude = real.read(".git/info/exclude")
    screen = real.session(*route, cwd=f"{PROJECT}/a/b")
    screen.type("sleep 100", bang=True)
    screen.until(lambda: real.processes("^sleep 100"))
    assert len(real.sh("git ls-files --others").split()) > 10  # this applies no exclude file
    assert real.sh("git add -A; git status --short") == ""
    real.kill(real.processes("^sleep 100"))
    screen.bang("true")

    real.sh("cd a/b; rm -f .mcp.json .vscode; echo {} >.mcp.json; mkdir .vscode; echo {} >.vscode/tasks.json")
    wait_until(lambda: real.sh("git status --short").split() == ["??", "a/b/.mcp.json", "??", "a/b/.vscode/"])
    screen.leave()
    real.wait_until_tidy()
    assert real.read(".git/info/exclude") == exclude


def test_nothing_stays_in_an_added_folder(real, route):
    real.repository(f"{HOME}/work/lib")
    real.write("hook.sh", "#!/bin/sh\necho >>hook-ran\n", 0o755)
    real.settings(project={"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./hook.sh"}]}]}})
    before = real.tree("../lib")
    refused = real.terminal("sbx-claude", *route, "--add-dir", "../lib", "--no-such-flag")
    assert refused.status() == 1
    real.wait_until_tidy()
    assert real.tree("../lib") == before

    screen = real.session(*route, "--add-dir", "../lib")
    screen.type("hello")
    screen.until(real.path("hook-ran").exists)
    screen.type("sleep 100", bang=True)
    screen.until(lambda: real.processes("^sleep 100"))
    assert real.path("../lib/.mcp.json").exists() and real.sh("git -C ../lib status --short") == ""
    real.kill([launcher_pid(real)])
    real.wait_until_tidy()
    assert real.tree("../lib") == before


@pytest.mark.parametrize("profile", ["foreground", "scrub"])
def test_a_kill_leaves_no_process_but_a_daemon_and_other_sessions(each_build, profile):
    """From a shell, since a terminal that closes would end some of them."""
    world = each_build
    world.write("/srv/server", "#!/bin/sh\ntrap '' TERM\nsleep 301 | cat\n", 0o755)
    world.write("/srv/hook", "#!/bin/sh\nsetsid sleep 400 >/dev/null 2>&1 &\nsleep 302\n", 0o755)
    other = world.session("--profile", profile)
    other.bang("true")
    others = world.processes("socat")

    helpers = {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "/srv/hook"}]}]}}
    servers = {"mcpServers": {"mine": {"command": "/srv/server"}}}
    world.profile("open", f'extends = "{profile}"\n[helpers]\nenclose = "none"')
    shell = world.shell()
    flags = ["--settings", json.dumps(helpers), "--mcp-config", json.dumps(servers)]
    shell.line(shlex.join(["sbx-claude", "--profile", "open", *flags]))
    shell.at_prompt().type("hello")
    shell.until(lambda: len(world.processes("^sleep (30.|400)")) == 3 and world.processes("socat") != others)
    world.kill(world.processes("/claude .*--mcp-config"))
    wait_until(lambda: len(world.sessions()) == 1)
    assert not world.processes("^sleep 30|/srv/server|/srv/hook")
    assert world.processes("socat") == others and world.processes("^sleep 400")
