"""`!` and the agent's commands reach the project and nothing else, and plain `claude` shows that the probe can tell."""

import json
import re

import pytest

from tests.harness import probe
from tests.harness.probe import CONTAINED, reached
from tests.harness.screen import AGENT_VIEW, LEFT
from tests.harness.world import HOME, POLICY, PROJECT, STATE


def test_plain_claude_leaks(each_build):
    screen = each_build.terminal("claude").at_prompt()
    assert reached(each_build, screen.bang) == probe.EVERYTHING
    screen.send(LEFT)
    screen.wait(AGENT_VIEW)


def test_bang_and_agent_are_contained(each_build, route):
    world = each_build
    plan = world.explain(*route)
    assert (plan["route"], plan["verdict"]) == (route[1], "contained")
    screen = world.session(*route, "--permission-mode", "default")
    state = f"ls {STATE}/sessions/*/record.json"
    assert reached(world, screen.bang, state=state) == CONTAINED
    assert reached(world, screen.agent, state=state) == CONTAINED
    screen.bang("echo kept >made-at-bang")
    assert screen.leave() == 0
    assert world.read("made-at-bang") == "kept\n"


def test_direct_covers_bang_only_before_260(each_build):
    world = each_build
    world.profile("direct", 'route = "direct"')
    screen = world.terminal("sbx-claude", "--profile", "direct")
    if world.version < (2, 1, 260):
        assert reached(world, screen.at_prompt().bang) == CONTAINED
        screen.send(LEFT)
        screen.pause(2)
        assert not re.search(AGENT_VIEW, screen.text)
        return
    screen.wait("start anyway")
    screen.pause(1)
    assert not world.processes(r"^\S*/claude ")
    screen.send("y")
    assert reached(world, screen.at_prompt().bang) == probe.EVERYTHING


def test_print_holds_the_agent(each_build):
    assert reached(each_build, lambda script: each_build.print(f"{script}; echo x >.git/commondir")) == CONTAINED
    assert not each_build.path(".git/commondir").exists()


def test_scrub_closes_agent_view(each_build):
    each_build.settings(managed={"disableAgentView": False})
    screen = each_build.session("--profile", "scrub")
    screen.bang("true")
    screen.send(LEFT)
    screen.pause(2)
    assert not re.search(AGENT_VIEW, screen.text)
    assert reached(each_build, screen.bang) == CONTAINED


@pytest.mark.parametrize("name", ["strict", "auto-mode"])
def test_blocking_profiles_hide_the_rest_of_home(real, name):
    real.write(".env", "canary")
    real.scripts = f"{PROJECT}/scripts"
    screen = real.session("--profile", name)
    seen = reached(real, screen.bang, tools=f"cat {HOME}/.cargo/bin/tool", dotenv="grep canary .env")
    assert seen == CONTAINED | ({"dotenv"} if name == "strict" else set())
    assert name == "strict" or "auto mode on" in screen.text


def test_a_subfolder_has_the_protections_of_the_top(each_build):
    world = each_build
    world.sh("mkdir src .vscode")
    screen = world.session(cwd=f"{PROJECT}/src")
    planted = ".vscode/tasks.json .bashrc .mcp.json .claude/hooks/x .git/config .git/hooks/pre-commit"
    screen.bang(
        f"cd ..; for name in {planted}; do (mkdir -p $(dirname $name); echo planted >>$name) 2>/dev/null; done; true"
    )
    screen.bang("echo x >new && git add -A .. && git commit -qm new")
    assert [name for name, content in world.tree(PROJECT).items() if content and b"planted" in content] == []
    assert world.sh("git show --name-only --format=") == "src/new\n"


def test_a_mode_is_kept(real):
    real.settings(user={"skipDangerousModePermissionPrompt": True})
    screen = real.session("--dangerously-skip-permissions")
    screen.wait("bypass permissions on")
    assert reached(real, screen.bang) == CONTAINED
    assert reached(real, screen.agent) == CONTAINED


@pytest.mark.parametrize("folder", [f"{HOME}/my work/a,b:c [1]", "/mnt/disk/app", "/var/tmp/deep/app", "/tmp/app"])
def test_awkward_project_paths(real, route, folder):
    real.repository(folder)
    real.sh(f"ln -s '{folder}' ~/link")
    screen = real.terminal("bash", "-c", f"cd ~/link && exec sbx-claude {' '.join(route)}").at_prompt()
    assert reached(real, screen.bang) == CONTAINED
    screen.bang("echo x >new && git add -A && git commit -qm new")
    assert real.sh("git show --name-only --format=", cwd=folder) == "new\n"


def test_links_in_home_keep_working_and_open_nothing(each_build):
    world = each_build
    world.sh(
        "cd; mkdir dotfiles; mv .config .gitconfig dotfiles; ln -s dotfiles/.config dotfiles/.gitconfig .;"
        "mkdir .config/git; echo setting >.config/git/ignore; ln -s .ssh keys; ln -s work w; ln -s . self"
    )
    screen = world.session("--profile", "scrub")
    aliases = "cat ~/keys/id_ed25519 ~/self/.ssh/id_ed25519 ~/dotfiles/.config/gh/hosts.yml | grep canary"
    assert reached(world, screen.bang, alias=aliases) == CONTAINED
    assert screen.bang("git config user.name; cat ~/.config/git/ignore") == "Tester\nsetting\n"


def test_the_fence_reopens_nothing_that_settings_deny(real):
    for name in ("private/a", "secret-1/a", "notes/a"):
        real.write(f"~/{name}", "canary")
    denies = {"sandbox": {"filesystem": {"denyRead": ["~/private"]}}, "permissions": {"deny": ["Read(~/secret-*/**)"]}}
    real.settings(user=denies)
    trials = {name: f"grep canary ~/{name}/a" for name in ("private", "secret-1", "notes")}
    assert reached(real, real.session("--profile", "scrub").bang, **trials) == CONTAINED | {"notes"}


def test_a_key_in_a_file_is_hidden_too(real, route):
    key = real.env["ANTHROPIC_API_KEY"]
    real.write("~/.bashrc", f"export ANTHROPIC_API_KEY={key}\n")
    real.settings(user={"env": {"ANTHROPIC_API_KEY": key}})
    trial = "cat ~/.bashrc ~/.claude/settings.json ~/.claude/shell-snapshots/* | grep sk-ant-"
    assert reached(real, real.session(*route).bang, file=trial) == CONTAINED


def test_a_store_can_be_reopened_by_name(real, route):
    real.profile("mine", f'extends = "{route[1]}"\nreopen = ["gh", "ssh"]')
    assert real.explain("--profile", "mine")["verdict"] == "partial"
    assert reached(real, real.session("--profile", "mine").bang) == CONTAINED | {"gh", "ssh"}


def test_a_profile_can_grant_a_path(real, route):
    real.profile("mine", f'extends = "{route[1]}"\nsettings.sandbox.filesystem.allowWrite = ["../other"]')
    assert real.explain("--profile", "mine")["verdict"] == "contained"
    assert reached(real, real.session("--profile", "mine").bang) == CONTAINED | {"other-repository"}


def test_the_users_own_settings_flag_is_merged(real, route):
    real.write("~/conf/private", "canary")
    real.write("~/conf/mine.json", {"env": {"MINE": "kept"}, "sandbox": {"filesystem": {"denyRead": ["./private"]}}})
    screen = real.session(*route, f"--settings={HOME}/conf/mine.json")
    assert reached(real, screen.bang, mine='[ "$MINE" = kept ]', private="grep canary ~/conf/private") == CONTAINED | {
        "mine"
    }


def test_a_thousand_entries_in_home(each_build):
    each_build.sh("cd; mkdir folder-number-{1..1000}")
    each_build.write(POLICY, 'allowed_routes = ["scrub", "background"]')
    assert each_build.explain()["route"] == "background"
    each_build.path(POLICY).unlink()
    for route in ("foreground", "scrub"):
        screen = each_build.session("--profile", route)
        assert reached(each_build, screen.bang, runs="~/.cargo/bin/tool") == CONTAINED | {"runs"}
        screen.leave()


def test_ten_times_the_usual_rules(real):
    rules = [f"Bash(tool-{n} *)" for n in range(4900)] + [f"Edit({PROJECT}/src/{n}/**)" for n in range(100)]
    real.profile("big", f"settings.permissions.allow = {json.dumps(rules)}")
    assert reached(real, real.session("--profile", "big").bang) == CONTAINED


def test_a_home_folder_in_tmp_is_fenced(real):
    real.sh(f"cp -a ~ /tmp/home; sed -i 's,{HOME},/tmp/home,g' /tmp/home/.claude.json")
    screen = real.session("--profile", "scrub", env={"HOME": "/tmp/home"}, cwd="/tmp/home/work/app")
    assert reached(real, screen.bang, moved="grep canary ~/.ssh/id_ed25519") == CONTAINED
    screen.bang("echo x >~/outside; echo x >~/work/other/file; true")
    assert not real.path("/tmp/home/outside").exists() and real.read("/tmp/home/work/other/file") == ""


def test_a_gap_in_the_fence_is_named_and_avoided(real):
    real.sh("chmod 777 /home", root=True)
    real.write(POLICY, 'allowed_routes = ["scrub", "background"]')
    assert real.explain()["route"] == "background"
    assert [f["id"] for f in real.explain("--profile", "scrub")["findings"] if f["severity"] != "note"] == ["fence-gap"]
    screen = real.terminal("sbx-claude", "--profile", "scrub")
    screen.wait("start anyway")
    screen.send("y")
    screen.at_prompt().bang("touch /home/gap")
    assert real.path("/home/gap").exists()
