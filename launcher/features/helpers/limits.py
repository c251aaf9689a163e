"""The shell prefix of a session: the script that Claude Code starts, the enclosure behind it, and its limits."""

import os
import sys
from collections.abc import Iterator
from shlex import quote

from launcher.base import files, process
from launcher.base.files import Table
from launcher.claude import locations, placeholders
from launcher.features import prefix
from launcher.features.helpers import placement
from launcher.features.helpers.enclosure.places import make_placeholders
from launcher.model import grants
from launcher.model.access import values
from launcher.model.plan import Plan
from launcher.model.stores import stores

ENCLOSURE = os.path.join(os.path.dirname(__file__), "enclosure")
SCRIPT = """#!/bin/sh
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


def limits(plan: Plan) -> Table:
    launch, host, profile, access = plan.launch, plan.launch.host, plan.launch.config.profile, plan.launch.access
    variables = {*values(access.hidden_variables), *(each.name for each in access.stand_ins)}
    bwrap = launch.settings.value("sandbox.bwrapPath") or process.which("bwrap", host.env, host.project.root, host.home)
    work = [grant.path for grant in grants.of(launch) if grant.key.endswith(("--add-dir", "additionalDirectories"))]
    return {
        "session": host.disk.real(host.session),
        "config_dir": host.disk.real(host.config_dir),
        "sandbox": "/usr/bin/sandbox-exec" if host.platform == "macos" else bwrap or "/usr/bin/bwrap",
        "prefix": prefix.users_own(launch),
        "enclose": "project",
        "trusted": [],
        "online": [],
        **profile.helpers,
        "servers": [(helper.server, list(helper.argv)) for helper in host.helpers if helper.argv],
        "variables": sorted({*variables, "CLAUDE_CODE_MESSAGING_TOKEN"}),
        "editable": grants.editable(launch),
        "writable": sorted(set(values(access.writable)) - {host.disk.real(host.temp)}),
        "protected": values(access.protected),
        "hidden": sorted(values(access.hidden)),
        "shown": values(access.shown),
        "stores": [path for found in stores(host).values() for path in found],
        "links": list(access.links),
        "projects": [*dict.fromkeys((*host.project.folders, *work))],
        "git_dirs": [*dict.fromkeys(filter(None, (host.project.git_dir, host.project.common_dir)))],
        "in_project": placeholders.SANDBOX_PROJECT,
        "in_git": [row.name for row in locations.PROTECTED_IN_GIT],
    }


def session_files(plan: Plan) -> Iterator[tuple[str, str | bytes]]:
    launch = plan.innermost.launch
    if not placement.is_wrapped(launch):
        return
    yield from ((name, files.peek(f"{ENCLOSURE}/{name}")) for name in files.names(ENCLOSURE) if name.endswith(".py"))
    given = limits(plan)
    if launch.host.platform == "linux" and placement.any_enclosed(launch):
        # One that appears during a command Claude Code removes afterwards, and the helper's mount would go with it.
        git_dirs = [] if launch.args.has("--worktree") else given["git_dirs"]  # `commondir` can keep it from making one
        make_placeholders(given["projects"], git_dirs, given["writable"])
    yield "limits.py", LIMITS.format(ascii(given))
    words = {"session": launch.host.session, "python": os.path.realpath(sys.executable), "start": START}
    yield prefix.HELPER, SCRIPT.format(**{name: quote(word) for name, word in words.items()})
