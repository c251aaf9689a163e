"""The shell prefix of a session: the script that Claude Code starts, the enclosure behind it, and its limits."""

import os
import sys
from collections.abc import Iterator

from launcher.base import files, paths, process, shapes
from launcher.base.files import Table
from launcher.base.terminal import quote
from launcher.claude import keys, placeholders
from launcher.claude.settings import rule_path, rule_pattern
from launcher.model import access, environment, helpers
from launcher.model.plan import Plan
from launcher.model.stores import stores

ENCLOSURE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "enclosure")
IN_GIT = ["hooks", "config", "config.worktree", "commondir", "gitdir", "modules", "remotes", "branches"]
# A command has no CLAUDE_PROJECT_DIR, unless it inherits one; in the sandbox it cannot see the session's files.
SCRIPT = """#!/bin/sh
case $1 in *' && pwd -P >| '*)
    if [ -z "${{CLAUDE_PROJECT_DIR+set}}" ] || [ ! -e {session}/limits.py ]; then exec {runs} "$1"; fi ;;
esac
[ -x {python} ] && exec {python} -I -S -c {start} {session} "$1"
echo "sbx-claude: its Python is gone, so no helper can start; start a new session" >&2
exit 2
"""
START = """import os, sys
try:
    folder, name = os.path.split(sys.argv[1])
    sys.path.append(folder)
    status = __import__(name + ".limits", fromlist=["run"]).run(sys.argv[2])
except Exception as error:
    status = print("sbx-claude: a helper could not be enclosed:", ascii(error), file=sys.stderr) or 2
os._exit(status)"""
LIMITS = "from . import Limits, main\nrun = lambda command: main.run(Limits(**{}), command)\n"


def limits(plan: Plan, settings: Table) -> Table:
    """From the settings that hold `!`, so that the two cannot drift apart."""
    launch, host, profile = plan.launch, plan.launch.host, plan.launch.config.profile

    def listed(what: keys.Paths) -> list[str]:
        return [
            host.disk.real(paths.absolute(path, host.home, layer.root))
            for path, _, layer in access.listed(launch, what)
        ]

    rules = ((rule_pattern(rule, "Edit"), layer) for rule, layer in launch.settings.entries("permissions.deny"))
    unwritable = [rule_path(pattern, layer.root, host.home, host.project.cwd) for pattern, layer in rules if pattern]
    named = [
        *(shapes.lookup(settings, keys.HIDDEN_VARIABLES) or ()),
        *(e for e, _ in launch.settings.entries(keys.HIDDEN_VARIABLES)),
    ]
    variables = {str(shapes.lookup(entry, "name")) for entry in named} | {*environment.to_hide(launch), *profile.tokens}
    bwrap = launch.settings.value("sandbox.bwrapPath") or process.which("bwrap", host.env, host.project.root, host.home)
    work = [grant.path for grant in access.grants(launch) if grant.key.endswith(("--add-dir", "additionalDirectories"))]
    return {
        "session": host.disk.real(host.session),
        "config_dir": host.disk.real(host.config_dir),
        "sandbox": "/usr/bin/sandbox-exec" if host.platform == "macos" else bwrap or "/usr/bin/bwrap",
        "prefix": helpers.users_prefix(launch),
        "enclose": "project",
        "trusted": [],
        "online": [],
        **profile.helpers,
        "servers": [(helper.server, list(helper.argv)) for helper in host.helpers if helper.argv],
        "variables": sorted({*variables, "CLAUDE_CODE_MESSAGING_TOKEN"}),
        "editable": access.editable(launch),
        "writable": sorted(access.writable(launch) - {host.disk.real(host.temp)}),
        "protected": listed("protect") + [path.removesuffix("/**") for path in unwritable],
        "hidden": sorted(access.read_denies(launch)),
        "shown": listed("read"),
        "stores": [path for found in stores(host).values() for path in found],
        "links": list(plan.links),
        "projects": [*dict.fromkeys((*host.project.folders, *work))],
        "git_dirs": [*dict.fromkeys(filter(None, (host.project.git_dir, host.project.common_dir)))],
        "in_project": placeholders.SANDBOX_PROJECT,
        "in_git": IN_GIT,
    }


def session_files(plan: Plan, settings: Table) -> Iterator[tuple[str, str | bytes]]:
    """By name. The script comes last."""
    launch, runs = plan.launch, '"${SHELL:-/bin/bash}" -c'
    if not helpers.is_wrapped(launch):
        return
    if own := helpers.users_prefix(launch):
        from launcher.enclosure.main import behind

        runs = behind(own)
    yield from ((name, files.peek(f"{ENCLOSURE}/{name}")) for name in files.names(ENCLOSURE) if name.endswith(".py"))
    given = limits(plan, settings)
    if launch.host.platform == "linux" and helpers.any_enclosed(launch):
        from launcher.enclosure.places import make_placeholders

        # One that appears during a command Claude Code removes afterwards, and the helper's mount would go with it.
        git_dirs = [] if launch.args.has("--worktree") else given["git_dirs"]  # `commondir` can keep it from making one
        make_placeholders(given["projects"], git_dirs, given["writable"])
    yield "limits.py", LIMITS.format(ascii(given))
    words = {"session": launch.host.session, "python": os.path.realpath(sys.executable), "start": START}
    yield helpers.PREFIX, SCRIPT.format(runs=runs, **{name: quote(word) for name, word in words.items()})
