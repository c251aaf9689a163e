"""Grants that reach a session while it runs: its ports, and where its helpers run.

`sbx allow` plans the session's launch again, from what is kept here, and writes the result into its folder. That folder
is hidden from commands. The relay follows the file, and the helpers' wrapper reads it at each start.
"""

import json
import os

from launcher.base import files
from launcher.base.files import Table
from launcher.base.secrets import looks_secret
from launcher.model.feature import Feature
from launcher.model.findings import Finding
from launcher.model.plan import Plan

# In a session's folder.
LAUNCH = "launch.json"
FILE = "live.json"


def as_launched(folder: str) -> Table | None:
    """What planning it again takes. None for a guest's session, or one that an earlier release started."""
    return files.load_state(os.path.join(folder, LAUNCH), args=list, env=dict, helpers=dict, ports=dict)


def in_force(folder: str) -> Table:
    """`helpers` and `ports` as they now hold, and the `gaps` that grants have opened since the launch."""
    launched = as_launched(folder) or {"helpers": {}, "ports": {}}
    before = {"helpers": launched["helpers"], "ports": launched["ports"], "gaps": []}
    return before | files.peek_json(os.path.join(folder, FILE))


def gaps(folder: str) -> list[Finding]:
    """Taking a grant back closes none of them: a helper that it let out may still be running."""
    found = (Finding(*fields) for fields in in_force(folder)["gaps"])
    return [finding._replace(opens=tuple(finding.opens)) for finding in found]


def write(folder: str, helpers: Table, ports: Table, new_gaps: list[Finding]) -> None:
    every = list(dict.fromkeys((*gaps(folder), *new_gaps)))
    files.write(os.path.join(folder, FILE), json.dumps({"helpers": helpers, "ports": ports, "gaps": every}))


def _files(plan: Plan) -> dict[str, str]:
    launch = plan.launch
    if plan.innermost is not plan:
        return {}
    # These variables tell where Claude Code finds its settings and plugins, and so which helpers there are.
    given = launch.host.env.items()
    env = {name: value for name, value in given if name.startswith("CLAUDE_") and not looks_secret(name, value)}
    profile = launch.config.profile
    kept = {"args": launch.user_args.words, "env": env, "helpers": profile.helpers, "ports": profile.ports}
    return {LAUNCH: json.dumps({"format": files.STATE_FORMAT, **kept})}


FEATURE = Feature(files=_files)
