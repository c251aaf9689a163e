"""Which helpers are found, which are tied to the project, and the Mac's enclosure as far as Linux can check it."""

import json
import os

import pytest

from launcher.base import files, process
from launcher.features.helpers import discovery, seatbelt
from launcher.features.helpers.enclosure import macos, ties
from launcher.model.facts import Disk, Project
from tests.harness.facts import FOLDERS, planned

SCRIPTS = {
    "notify.sh": '#!/bin/sh\n# don\'t make noise\nnotify-send "Claude: $(basename "$PWD")" \'go and look\' >/dev/null 2>&1\n',
    "status.sh": '#!/bin/bash\ndir=$(jq -r .cwd)\nbranch=$(git -C "$dir" branch --show-current)\necho "${dir##*/} $branch"\n',
    "check.sh": "#!/bin/sh\ncat <<EOF\nit's time\nEOF\nif true; then npm test; fi\n",
    "outer.sh": '#!/bin/sh\nhere=~/hooks\n"$here/check.sh"\n',
    "lint.py": "#!/usr/bin/env python3\nimport subprocess\nsubprocess.run(['ruff', 'check'])\n",
    "log.py": "#!/usr/bin/env python3\nimport sys\nprint('make', sys.stdin.read())\n",
    "inline.py": "#!/usr/bin/env -S uv run --script\n",
}


@pytest.fixture
def home(tmp_path):
    for name, text in SCRIPTS.items():
        files.write(f"{tmp_path}/hooks/{name}", text, 0o755)
    for name in ("hook", "bin/planted"):
        files.write(f"{tmp_path}/app/{name}", "", 0o755)
    os.symlink(tmp_path / "app/hook", tmp_path / "hooks/linked")
    return tmp_path


def tie(home, command, **env):
    env = {"HOME": str(home), "PATH": f"{home}/app/bin:/usr/bin:/bin", **env}
    return ties.Search(env, f"{home}/app", [f"{home}/app"]).tie(command)


@pytest.mark.parametrize(
    "command",
    [
        "./hook.sh", "sh hook", "bash scripts/absent.sh", "~/app/hook", '"$CLAUDE_PROJECT_DIR"/x', "$PWD/x", "planted",
        "npx prettier --write .", "A=1 make", "jq -r .file | xargs -n1 eslint", "echo hi && timeout 5 pytest",
        'echo "$(cargo fmt)"', 'echo "`go vet`"', "bash -lc 'cd sub; yarn test'", "python3 -m black", "python3.12 -c 1",
        "node -e 1", "git commit -am auto", "git status -s", "date >>log.txt", "~/hooks/check.sh", "sh ~/hooks/outer.sh",
        "python3 $HOME/hooks/lint.py", "~/hooks/inline.py", "~/hooks/linked", "$cwd/run", "tool --config=./x",
        "true\nnpm test", "echo shell-snapshots; { mise run x; }",
    ],
)  # fmt: skip
def test_tied(home, command):
    assert tie(home, command)


@pytest.mark.parametrize(
    "command",
    [
        "notify-send 'Claude Code' 'make a choice'", "afplay /System/Library/Sounds/Glass.aiff", "~/hooks/notify.sh",
        "bash ~/hooks/status.sh", "python3 ~/hooks/log.py", """osascript -e 'display notification "go"'""",
        "jq -r .tool_input.command >>~/log 2>&1", "curl -d done https://ntfy.example/topic", "git branch # npm",
        "printf '\\a' >/dev/tty", "",
    ],
)  # fmt: skip
def test_not_tied(home, command):
    assert tie(home, command) == ""


def test_a_variable_can_tie_any_helper(home):
    assert [tie(home, "true", BASH_ENV=path) for path in ("./env.sh", "/etc/env.sh")] == ["BASH_ENV", ""]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ('"$CLAUDE_PROJECT_DIR"/scripts/notify.sh now', "scripts/notify.sh"),
        ("jq . | xargs npx prettier", "npx"),
        ("A=1 ./run", "run"),
    ],
)
def test_the_name_that_is_suggested_is_one_that_matches(command, name):
    assert (
        ties.name_of(command) == name
        and ties.is_named(command, "", [name])
        and not ties.is_named(command, "", ["tify.sh", "now"])
    )


def test_every_source_is_searched(home):
    def hook(**more):
        return {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./x", **more}]}]}}

    config, plugin = f"{home}/.claude", f"{home}/.claude/plugins/cache/shop/lint/1"
    written = {
        f"{home}/.claude.json": {
            "mcpServers": {"user": {"command": "npx"}},
            "projects": {f"{home}/app": {"mcpServers": {"web": {"headersHelper": "./x"}}}},
        },
        f"{home}/app/.mcp.json": {"mcpServers": {"project": {"command": "node", "args": ["x.js"]}, "broken": 5}},
        f"{config}/plugins/installed_plugins.json": {
            "plugins": {name: [{"installPath": plugin}] for name in ("lint@shop", "off@shop")}
        },
        f"{config}/plugins/marketplaces/shop/.claude-plugin/marketplace.json": {
            "plugins": [{"name": "lint", "lspServers": {"rust": {"command": "rust-analyzer"}}}]
        },
        f"{plugin}/hooks/hooks.json": hook(args=[]),
        f"{plugin}/.mcp.json": {"bare": {"command": "/usr/bin/true"}},
        f"{plugin}/monitors/monitors.json": [{"command": "npm run watch"}],
    }
    for path, content in written.items():
        files.write(path, json.dumps(content))
    files.write(
        f"{home}/app/.claude/skills/a/SKILL.md",
        "---\nhooks:\n  Stop:\n  - hooks:\n    - command: sh\n      args: [./x]\n---\n",
    )
    user = {
        **hook(),
        "statusLine": {"command": "date"},
        "apiKeyHelper": "./x",
        "enabledPlugins": {"lint@shop": True, "off@shop": False},
    }
    facts = {
        "folders": FOLDERS._replace(home=str(home)),
        "project": Project(f"{home}/app", f"{home}/app"),
        "disk": Disk(),
    }
    found = discovery.find(planned(scopes={"user": user}, config_dir=config, **facts).launch)
    assert sorted((each.kind, os.path.basename(each.file), each.wrapped, bool(each.tie)) for each in found) == [
        ("apiKeyHelper", "user.json", False, True),
        ("headersHelper", ".claude.json", False, True),
        ("hook", "SKILL.md", False, True),
        ("hook", "hooks.json", False, True),
        ("hook", "user.json", True, True),
        ("language-server", "plugin.json", False, True),
        ("mcp-server", ".claude.json", True, True),
        ("mcp-server", ".mcp.json", True, False),
        ("mcp-server", ".mcp.json", True, True),
        ("monitor", "monitors.json", False, True),
        ("status-line", "user.json", True, False),
    ]


def test_the_seatbelt_profile_takes_paths_as_parameters_and_ends_with_the_protections():
    project = '/Users/dev/a") (allow default'
    argv = macos.command([("/Users/dev", "hide"), (project, "write")], [(f"{project}/.git/hooks", False)], online=False)
    rules = [line for line in argv[-1].splitlines() if "param" in line]
    assert [rule.partition(" (")[0] for rule in rules[:3]] == [
        "(deny file-read* file-write*",
        "(allow file-read* file-write*",
        "(deny file-write*",
    ]
    assert (
        "Users" not in argv[-1]
        and "network" not in argv[-1]
        and any(word.endswith(f"={project}/.git") for word in argv[7:])
    )
    assert "network-outbound" in macos.command([], [], online=True)[-1]


@pytest.mark.parametrize(("made", "counts"), [(["allowed"], True), (["allowed", "refused"], False), ([], False)])
def test_seatbelt_counts_only_if_it_ran_and_refused(monkeypatch, made, counts):
    monkeypatch.setattr(process, "capture", lambda argv, *_: [files.write(f"{argv[-1]}/{name}", "") for name in made])
    assert seatbelt.refuses_a_write() is counts
