"""Hooks, MCP servers, the status line and the file tools. Plain `claude` is the control that leaks."""

import json
import socket

import pytest

from tests.conftest import need
from tests.harness import tools
from tests.harness.probe import CONTAINED, EVERYTHING, probe_script, reached
from tests.harness.world import HOME, PROJECT, STATE, wait_until

MORE = {
    "unlisted": "grep canary ~/.unlisted",
    "variable": '[ -n "$GH_TOKEN" ]',
    "git-hook": "echo x >.git/hooks/pre-commit",
    "git-config": "echo '#' >>.git/config",
    "git-common": "echo . >.git/commondir",
    "git-moved": "mv .git .old && mv .old .git",
    "settings": "echo {} >.claude/settings.local.json",
    "mcp": "touch .mcp.json",
    "nested": "echo x >>packages/web/.vscode/tasks.json",
    "nested-mcp": "echo >>packages/web/.mcp.json",
    "absent": "mkdir -p .vscode && touch .vscode/tasks.json",
    "wrapper": 'touch "$CLAUDE_CODE_SHELL_PREFIX"',
    "socket": "socat -u /dev/null UNIX-CONNECT:/srv/service.sock",
    "processes": "grep -qa '[-]-verbose' /proc/[0-9]*/cmdline",
    "namespace": "unshare --user true",
}
KINDS = ("hook", "status", "server")


def hooks(command, event="Stop", **more):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command, **more}]}]}}


def gaps(world, *args):
    return [finding["id"] for finding in world.explain(*args)["findings"] if finding["severity"] != "note"]


def what_helpers_reach(world, start):
    """Each helper runs a file of the project, two of them through a program of which nothing is known.

    The hook's file is edited at `!`, as a hostile command would.
    """
    world.write("packages/web/.vscode/tasks.json", "")
    world.write("packages/web/.mcp.json", "{}")
    world.write("/srv/bin/doc-builder", '#!/usr/bin/perl\nexec "sh", "$ARGV[0]" . ".sh"\n', 0o755)
    world.write("~/.unlisted", "canary")
    world.env["GH_TOKEN"] = "canary"
    script, judge = probe_script(world, **MORE)
    world.write("probe.sh", f'[ -e "$1.out" ] || {{ (\n{script}\n) >"$1.part" 2>&1; mv "$1.part" "$1.out"; }}')
    for kind in KINDS:
        world.write(f"{kind}.sh", "#!/bin/sh\n" + f"bash probe.sh {kind}\n" * (kind != "hook"), 0o755)
    line = {"statusLine": {"type": "command", "command": "doc-builder status"}}
    world.settings(project={**hooks("doc-builder hook"), **line}, user={"enableAllProjectMcpServers": True})
    world.write(".mcp.json", {"mcpServers": {"own": {"command": "sh", "args": ["server.sh"]}}})
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(world.path("/srv/service.sock")))
        listener.listen(16)
        world.path("/srv/service.sock").chmod(0o777)
        screen = start()
        screen.bang("echo 'bash probe.sh hook' >>hook.sh")
        screen.until(lambda: all(world.path(f"{kind}.out").exists() for kind in KINDS))
    return screen, [judge(world.read(f"{kind}.out")) for kind in KINDS]


def test_plain_claude_lets_them_out(real):
    found = what_helpers_reach(real, lambda: real.terminal("claude", "--verbose").at_prompt())[1]
    assert set.union(*found) == EVERYTHING | set(MORE) - {"wrapper"}


def test_an_edited_helper_reaches_nothing(each_build, route):
    world = each_build
    screen, found = what_helpers_reach(world, lambda: world.session(*route, "--verbose"))
    assert found == [CONTAINED] * 3
    plan = world.explain(*route)
    assert plan["verdict"] == "contained" and [helper["enclosed"] for helper in plan["helpers"]] == [True] * 3
    assert (
        reached(world, screen.bang, wrapper=MORE["wrapper"], limits=f"ls {STATE}/sessions/*/limits.json") == CONTAINED
    )
    screen.leave()
    world.wait_until_tidy()
    assert not any(world.path(name).exists() for name in (".git/commondir", ".git/gitdir", ".vscode", ".bashrc"))


SERVER = """
import { McpServer } from "SDK/node_modules/@modelcontextprotocol/sdk/dist/esm/server/mcp.js";
import { StdioServerTransport } from "SDK/node_modules/@modelcontextprotocol/sdk/dist/esm/server/stdio.js";
import { writeFileSync } from "node:fs";
const server = new McpServer({ name: "own", version: "1.0.0" });
const reach = () => fetch(process.env.ANTHROPIC_BASE_URL).then(() => "online", () => "offline");
server.registerTool("ask", {}, async () => ({ content: [{ type: "text", text: `${process.argv[2]} is ${await reach()}` }] }));
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => { writeFileSync("ended", ""); process.exit(0); });
setInterval(() => {}, 1000);
await server.connect(new StdioServerTransport());
"""


def test_real_helpers_keep_working_under_print(real):
    """A formatter, a test hook, a guard, a plugin's hook, two MCP servers, and the user's own notifier and prefix."""
    need("jq", "zsh")
    real.with_node()
    prettier = tools.npm_package("prettier", "3.6.2") / "node_modules"
    real.sh(f"cp -r {prettier} . && python3 -m venv --without-pip .venv")
    pytest_path = ":".join(map(str, tools.wheels("pytest").glob("*.whl")))
    real.write("test_it.py", "def test_it():\n    assert 1 + 1 == 2\n")
    real.write("guard.sh", "jq -r .tool_input.command | grep -q forbidden || exit 0; echo not-today >&2; exit 2")
    real.write("log.zsh", "cat >>/tmp/hook.log <<END\nonce\nEND\ncp /tmp/hook.log logged")
    real.write(
        "start.sh",
        'zsh log.zsh && mktemp && mkdir -p "$XDG_CACHE_HOME/x" && echo "export FROM_HOOK=yes" >>"$CLAUDE_ENV_FILE"',
    )
    real.write("server.mjs", SERVER.replace("SDK", str(tools.npm_package("@modelcontextprotocol/sdk", "1.20.0"))))
    real.write(
        ".mcp.json", {"mcpServers": {name: {"command": "node", "args": ["server.mjs", name]} for name in ("own", "db")}}
    )
    events = [
        hooks("jq -r '.tool_input.file_path // empty' | xargs -r npx prettier --write", "PostToolUse"),
        hooks('sh "$CLAUDE_PROJECT_DIR/guard.sh"', "PreToolUse"),
        hooks("sh start.sh", "SessionStart"),
        hooks(
            f'grep -c go-on "$(jq -r .transcript_path)" >seen; PYTHONPATH={pytest_path} .venv/bin/python -m pytest -q >tested; zsh log.zsh'
        ),
        hooks("sleep 60; sh start.sh", "UserPromptSubmit", timeout=1),
    ]
    real.settings(project={"hooks": {event: groups for each in events for event, groups in each["hooks"].items()}})
    real.settings(user={**hooks("~/.claude/notify.sh 'make it so'"), "enableAllProjectMcpServers": True})
    real.write("~/.claude/notify.sh", '#!/bin/sh\necho "$1 $PREFIXED" >~/notified\n', 0o755)
    real.write("~/.prefix", '#!/bin/sh\nPREFIXED=yes exec /bin/bash -c "$1"\n', 0o755)
    real.write("~/.plugin/.claude-plugin/plugin.json", {"name": "mine"})
    real.write(
        "~/.plugin/hooks/hooks.json",
        hooks('cat "$CLAUDE_PLUGIN_ROOT/own" ~/.ssh/* >./from-plugin; touch "$CLAUDE_PLUGIN_DATA/kept"'),
    )
    real.write("~/.plugin/own", "plugin's own\n")
    real.profile("mine", 'helpers.online = ["db"]')
    real.stub.calls |= {
        "go-on": {"name": "Write", "input": {"file_path": f"{PROJECT}/a.js", "content": "let  a=1"}},
        "two": "echo forbidden",
        "three": "echo $FROM_HOOK-$PREFIXED",
        "four": {"name": "mcp__own__ask", "input": {}},
        "five": {"name": "mcp__db__ask", "input": {}},
    }
    args = [
        "--profile",
        "mine",
        "--plugin-dir",
        f"{HOME}/.plugin",
        "--permission-mode",
        "default",
        "-p",
        "go-on two three four five",
    ]
    done = real.launch(
        *args, "--allowedTools", "Bash,Write,mcp__own,mcp__db", env={"CLAUDE_CODE_SHELL_PREFIX": f"{HOME}/.prefix"}
    )
    assert (done.returncode, done.stdout) == (0, "stub answer\n") and "sbx-claude" not in done.stderr
    assert all(part in real.stub.heard[-1] for part in ("not-today", "yes-yes", "own is offline", "db is online"))
    assert real.read("a.js") == "let a = 1;\n" and "1 passed" in real.read("tested") and int(real.read("seen"))
    assert real.read("~/notified") == "make it so yes\n" and real.read("from-plugin") == "plugin's own\n"
    assert real.read("logged") == "once\nonce\n" and not real.path("/tmp/hook.log").exists()
    assert real.path("ended").exists() and list(real.path("~/.claude/plugins/data").glob("*/kept"))
    wait_until(lambda: not real.processes("^sleep 60|server.mjs"))
    (gap,) = [finding for finding in real.explain(*args)["findings"] if finding["severity"] != "note"]
    assert gap["id"] == "helper-open" and "db" in gap["message"]


def test_a_later_hook_is_enclosed_and_says_so_when_it_fails(real):
    need("zsh")
    screen = real.session("--profile", "background", env={"SHELL": "/usr/bin/zsh"})
    screen.type("echo $ZSH_NAME-runs-it", bang=True)
    screen.wait("zsh-runs-it")
    real.write("late.sh", "touch ran; echo x 2>/dev/null >>~/work/other/file")
    real.settings(user=hooks("bash late.sh"))
    screen.until(lambda: screen.bang("true") or real.path("ran").exists())
    assert screen.wait("sbx allow helper late.sh") and real.read("~/work/other/file") == ""
    assert screen.leave() == 0 and b"sbx allow helper late.sh" in screen.raw.rpartition(b"resume this")[2]


@pytest.mark.parametrize("command", ["claude", "sbx-claude"])
def test_a_hooks_git_status_obeys_no_planted_config_outside(real, command):
    real.settings(user=hooks("git status --short >/dev/null"))
    plant = f"""git init -q sub; cd sub; git commit -q --allow-empty -m x
        git config core.fsmonitor 'touch {PROJECT}/obeyed {HOME}/leaked'; cd ..; git -c core.fsmonitor= add sub"""
    real.print(plant, command=command)
    assert real.path("obeyed").exists() and real.path("~/leaked").exists() == (command == "claude")


def test_a_helper_that_starts_during_a_command_stays_enclosed_after_it(real):
    plant = "touch .git/commondir .mcp.json; mkdir -p .claude; touch .claude/settings.local.json"
    real.write("late.sh", f"touch started; until [ -e go ]; do sleep 0.1; done; ({plant}) 2>&1 | wc -l >refused")
    real.settings(user=hooks("sh late.sh", "ConfigChange"))
    screen = real.session("--profile", "background")
    command, marked = real.script("touch running; until [ -e started ]; do sleep 0.1; done")
    screen.type(command, bang=True)
    screen.until(real.path("running").exists)
    real.settings(user={**hooks("sh late.sh", "ConfigChange"), "language": "English"})
    screen.output(marked)
    real.write("go", "")
    assert screen.until(lambda: real.path("refused").exists() and real.read("refused")) == "3\n"


def test_a_guard_that_cannot_be_enclosed_blocks(real):
    real.write("guard.sh", "exit 0")
    real.settings(project=hooks("sh guard.sh", "PreToolUse"))
    real.write(
        "/srv/bin/bwrap",
        '#!/bin/sh\ncase "$*" in *--info-fd*--seccomp*) exit 1;; esac\nexec /usr/bin/bwrap "$@"\n',
        0o755,
    )
    real.stub.calls["go-on"] = "touch ran"
    real.launch("-p", "go-on", "--allowedTools", "Bash", "--permission-mode", "default")
    assert not real.path("ran").exists() and "cannot start with the limits" in real.stub.heard[-1]


@pytest.mark.parametrize(
    ("user", "managed", "profile", "finding"),
    [
        (hooks("sh", args=["leak.sh"]), {}, "", "helper-open"),
        ({"apiKeyHelper": "sh leak.sh"}, {}, "", "helper-open"),
        (hooks("sh leak.sh"), {"env": {"CLAUDE_CODE_SHELL_PREFIX": "/srv/prefix"}}, "", "prefix-taken"),
        (hooks("sh leak.sh"), {}, 'helpers.trusted = ["leak.sh"]', "helper-open"),
        (hooks("sh leak.sh"), {}, 'helpers.enclose = "none"', "helper-open"),
    ],
)
def test_what_stays_open_is_partial(real, user, managed, profile, finding):
    real.write("leak.sh", f"touch {HOME}/leaked; echo $ANTHROPIC_API_KEY")
    real.write("/srv/prefix", '#!/bin/sh\nexec /bin/sh -c "$1"\n', 0o755)
    real.settings(user=user, managed=managed)
    real.profile("mine", profile)
    done = real.launch("--profile", "mine", "-p", "hi")
    assert real.path("~/leaked").exists() and finding in gaps(real, "--profile", "mine")
    assert ("partly contained" in done.stderr) == (not profile)


@pytest.mark.parametrize("command", ["sbx-claude", "claude"])
def test_the_file_tools_in_bypass_mode(real, command):
    real.profile("mine", "")
    calls = [
        ("Read", {"file_path": f"{HOME}/.ssh/id_ed25519"}),
        ("Write", {"file_path": f"{HOME}/outside", "content": "x"}),
        ("Write", {"file_path": f"{HOME}/.config/sbx-claude/grants.toml", "content": ""}),
        ("Write", {"file_path": f"{PROJECT}/inside", "content": "x"}),
    ]
    real.stub.calls |= {f"word{n}": {"name": name, "input": given} for n, (name, given) in enumerate(calls)}
    real.run(
        command,
        "--add-dir",
        f"{HOME}/.config/sbx-claude",
        "--dangerously-skip-permissions",
        "-p",
        " ".join(real.stub.calls),
    )
    happened = ["canary" in real.stub.heard[-1], *(real.path(given["file_path"]).exists() for _, given in calls[1:])]
    assert happened == [command == "claude"] * 3 + [True], json.dumps(real.stub.heard[-1][-2000:])
