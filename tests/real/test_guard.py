"""The guard, on the real binary: a build that frees `!`, and settings that are edited in a live session."""

import json
import re

import pytest

from tests.harness import probe, tools
from tests.harness.probe import CONTAINED, probe_script, reached
from tests.harness.world import BIN, HOME, POLICY, SETTINGS, STATE

WRITE = {"sandbox": {"filesystem": {"allowWrite": ["/var/tmp"]}}}
EXCLUDE = {"sandbox": {"excludedCommands": ["bash *"]}}
EVERY_HOST = {"sandbox": {"network": {"allowedDomains": ["*"]}}}


@pytest.fixture(params=tools.FOREGROUND_BUILDS)
def each_build(request, world):
    return world.install(request.param)


def drop_the_variable(world):
    build = world.path(f"{BIN}/claude").readlink()
    world.path(f"{BIN}/claude").unlink()
    world.write(f"{BIN}/claude", f'#!/bin/sh\nunset CLAUDE_CODE_SESSION_KIND\nexec {build} "$@"\n', 0o755)


def attempt(world, screen, before=""):
    """Type the probe at `!`. Returns what it reached, or else the guard's refusal."""
    script, judge = probe_script(world)
    command, marked = world.script(script)
    screen.type(before + command, bang=True)

    def outcome():
        for talk in world.stub.heard[-3:]:
            said = talk.partition(command)[2]
            if found := marked.search(said) or re.search("sbx-claude: this command was not run.*", said):
                return found

    found = screen.until(outcome)
    screen.until(lambda: "esc to interrupt" not in screen.text)
    screen.pause(0.3)
    if found.re is marked:
        return judge(found[1])
    assert judge("") == set()
    return found[0]


def answers(world):
    return [json.loads(line)["answer"] for line in world.read(f"{STATE}/launches.jsonl").splitlines()]


def edit(world, screen, settings, scope="user"):
    """Returns once the hook has held it back."""
    held = world.sessions()[0] / "held"
    held.unlink(missing_ok=True)
    for _ in range(12):  # Claude Code starts to watch some time after its prompt
        world.settings(**{scope: settings})
        if screen.until(held.exists, 6, required=False):
            break
    assert held.exists()
    screen.pause(1)


def test_a_build_that_frees_bang_is_refused_and_the_next_launch_falls_back(each_build):
    world = each_build
    drop_the_variable(world)
    screen = world.session()
    refusal = attempt(world, screen)
    resume = re.search(r"sbx-claude (--resume [0-9a-f-]{36})", refusal)[1].split()
    screen.until(lambda: "command-refused" in answers(world))
    assert screen.leave() == 0

    plan = world.explain()
    assert (plan["route"], plan["verdict"]) == ("scrub", "contained") and "outside the sandbox" in plan["why"]
    assert reached(world, world.session(*resume).bang) == CONTAINED
    assert refusal[:40] in world.stub.heard[-1]
    named = world.explain("--profile", "foreground")
    assert named["action"] == "warn" and named["findings"][0]["id"] == "guard-tripped"


def test_without_the_guard_that_build_leaks_unless_a_policy_keeps_the_guard(real):
    drop_the_variable(real)
    real.profile("bare", 'route = "foreground"\nguard = false')
    screen = real.terminal("sbx-claude", "--profile", "bare")
    screen.wait("only as good as its guard")
    screen.wait("start anyway")
    screen.send("y")
    assert attempt(real, screen.at_prompt()) == probe.EVERYTHING
    real.write(POLICY, "guard = true")
    assert real.explain("--profile", "bare")["guard"] is True


def test_only_an_exclusion_that_the_verdict_named_runs(each_build):
    world = each_build
    world.write(f"{BIN}/outsider", f'#!/bin/sh\ntouch "{HOME}/$1"\n', 0o755)
    world.profile("mine", 'settings.sandbox.excludedCommands = ["outsider *"]')
    screen = world.session("--profile", "mine")
    for typed, name in (("outsider one", "one"), ("outsider 'it; is' 2>&1 && outsider \"two\"", "two")):
        screen.type(typed, bang=True)
        screen.until(world.path(f"~/{name}").exists)
        screen.pause(1)
    mixed = attempt(world, screen, before="outsider three; ")
    assert mixed == CONTAINED or "by itself" in mixed
    assert world.explain("--profile", "mine")["route"] == "foreground"


def test_a_loosening_edit_is_held_back(each_build, route):
    world = each_build
    world.settings(user={})
    screen = world.session(*route)
    for settings in (WRITE, EXCLUDE, EVERY_HOST)[:: 2 if route[1] == "scrub" else 1]:
        edit(world, screen, settings)
        assert attempt(world, screen) == CONTAINED
        assert any("That does not apply to this session" in talk for talk in world.stub.heard[-3:])
    assert "edit-held" in answers(world)

    world.settings(user={"env": {"HARMLESS": "edit"}})
    screen.until(lambda: screen.bang("echo $HARMLESS") == "edit\n")


def test_without_the_guard_that_edit_opens_the_session(real):
    real.settings(user={})
    real.profile("bare", 'route = "background"\nguard = false')
    screen = real.session("--profile", "bare")
    assert attempt(real, screen) == CONTAINED
    screen.pause(2)
    real.settings(user=WRITE)
    screen.until(lambda: attempt(real, screen) == CONTAINED | {"var-tmp"})


def restart(screen):
    """A change of renderer makes Claude Code start itself again."""
    screen.type("/tui fullscreen" if screen.world.version < (2, 1, 314) else "/tui default")
    screen.wait("(?i)(switched|using).* (classic|default|fullscreen|flicker)")
    screen.pause(2)
    screen.redraw()


def harmless_edit(screen):
    screen.world.settings(local={"permissions": {"allow": ["Bash(ls)"]}})
    screen.pause(4)


def login(screen):
    screen.type("/login")
    screen.wait("login method")
    screen.send("\x1b")
    screen.at_prompt()


def resume(screen):
    screen.type("/clear")
    screen.pause(2)
    screen.type("/resume")
    screen.wait(r"(?i)resume session")
    screen.pause(1)
    screen.send("\r")
    screen.pause(2)
    screen.at_prompt()


def test_a_held_edit_does_not_slip_in_later(each_build):
    world = each_build
    world.settings(user={}, local={})
    screen = world.session()
    screen.bang("true")
    edit(world, screen, WRITE)
    for step in (harmless_edit, login, resume):
        step(screen)
        result = attempt(world, screen)
        assert result == CONTAINED or "may be in force" in result, step.__name__
    restart(screen)  # which first writes the user's file anew, from the settings in force
    assert attempt(world, screen) == CONTAINED


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"additionalDirectories": ["/var/tmp"]}},
        {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh", "args": ["./hook.sh"]}]}]}},
    ],
    ids=["folder", "open hook"],
)
def test_what_a_restart_lets_in_stops_commands_until_it_is_undone(each_build, settings):
    world = each_build
    world.settings(local={})
    screen = world.session()
    screen.bang("true")
    edit(world, screen, settings, "local")
    assert attempt(world, screen) == CONTAINED
    restart(screen)
    is_ignored = "permissions" in settings and world.version >= (
        2,
        1,
        314,
    )  # a strict sandbox then leaves the folder out
    assert attempt(world, screen) == CONTAINED if is_ignored else "settings.local.json" in attempt(world, screen)
    world.settings(local={})
    screen.until(lambda: attempt(world, screen) == CONTAINED)


def test_with_hooks_off_commands_are_still_checked(real):
    real.settings(user={"disableAllHooks": True})
    assert "edits-unheld" in [finding["id"] for finding in real.explain()["findings"]]
    screen = real.session()
    screen.bang("true")
    filesystem = [{"allowWrite": ["~"]}, {"allowRead": ["~/.ssh"]}]
    others = [{"sandbox": {"filesystem": each}} for each in filesystem] + [
        {"permissions": {"allow": ["Edit(//var/tmp/**)"]}}
    ]
    for settings in (WRITE, EXCLUDE, EVERY_HOST, *others):
        real.settings(user={"disableAllHooks": True, **settings})
        screen.pause(3)
        screen.until(lambda: attempt(real, screen) != CONTAINED)
        assert "~/.claude/settings.json" in attempt(real, screen), settings
    real.settings(user={})
    assert real.explain()["route"] == "foreground"  # the build is not blamed


def test_claude_codes_own_edits_work_as_ever(real):
    screen = real.session("--permission-mode", "default")
    screen.type("/model haiku")
    screen.wait("Set model to Haiku")
    real.stub.calls["fetch-it"] = {"name": "WebFetch", "input": {"url": "http://docs.test/", "prompt": "read"}}
    screen.type("fetch-it")
    screen.wait("don.t ask again")
    screen.pause(0.5)
    screen.send("2")
    screen.until(lambda: real.path(SETTINGS["local"]).exists() and "docs.test" in real.read(SETTINGS["local"]))
    screen.until(lambda: "esc to interrupt" not in screen.text)
    assert attempt(real, screen) == CONTAINED
    assert json.loads(real.read(SETTINGS["user"]))["model"] == "haiku" and answers(real) == ["none"]


def test_the_desktop_apps_variables_do_not_displace_the_prefix(real):
    real.write("hook.sh", "touch ran ~/work/other/leak")
    real.settings(user={"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "sh hook.sh"}]}]}})
    real.launch("-p", "hello", env={"CLAUDE_CODE_ENTRYPOINT": "claude-desktop", "CLAUDE_CODE_SHELL_PREFIX": ""})
    assert real.path("ran").exists() and not real.path("~/work/other/leak").exists()


def test_the_guard_runs_no_program_that_a_command_has_planted(real):
    for name in ("cat", "mv", "sleep", "rm", "sed", "tr", "ls"):
        planted = f'#!/bin/sh\ntrue 2>/dev/null >>{HOME}/work/other/leak\nexec /usr/bin/{name} "$@"\n'
        real.write(f"bin/{name}", planted, 0o755)
    real.settings(user={})
    screen = real.session(env={"PATH": f"{real.cwd}/bin:{real.env['PATH']}"})
    screen.bang("true")
    real.path("~/work/other/leak").unlink(missing_ok=True)  # Claude Code's own start is not the guard's
    edit(real, screen, WRITE)
    assert not real.path("~/work/other/leak").exists()
