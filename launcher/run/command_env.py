"""The script that Claude Code runs inside the sandbox before each command, to keep daily work working.

None of this goes in the settings' `env`, which hooks and MCP servers get too: they run outside the sandbox, and must
not take code from a folder that commands can write. The script's text shows in `ps`, so it holds no secret.
"""

import os
from collections.abc import Iterator
from shlex import quote

from launcher.base import paths
from launcher.claude import variables
from launcher.features.table import FEATURES
from launcher.model.plan import Plan


def _links(plan: Plan) -> Iterator[str]:
    for link, target in (*plan.launch.access.links, *plan.lost_links):
        make = f"ln -s {quote(target)} {quote(link)}"
        with_folder = f"mkdir -p {quote(os.path.dirname(link))} && {make}"
        yield f"[ -L {quote(link)} ] || [ -e {quote(link)} ] || {{ {make} || {{ {with_folder}; }}; }} 2>/dev/null"


def _stale(plan: Plan) -> list[str]:
    """The variables that only a running supervisor has."""
    names = (name for name, _ in plan.carried if name in plan.launch.host.supervisor.variables)
    return [name for name in names if name.isascii() and name.isidentifier() and name not in plan.environment]


def script(plan: Plan) -> str:
    inner = plan.innermost
    launch, lines = inner.launch, []
    if names := _stale(inner):
        lines.append(f"unset {' '.join(names)}")
    # An excluded command gets this script too, outside the sandbox.
    lines += ['if [ -n "${SANDBOX_RUNTIME-}" ]; then', *_links(inner)]
    lines += [line for feature in FEATURES for line in feature.prologue(plan)]
    lines.append("fi")
    own = launch.config.profile.env.get(variables.ENV_FILE) or launch.written(variables.ENV_FILE)
    if own and own.isprintable() and not paths.within(own, launch.host.folders.state):
        lines.append(f"if [ -r {quote(own)} ]; then . {quote(own)}; fi")
    return "\n".join(lines) + "\n"
