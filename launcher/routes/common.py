"""What every sandboxed route has in common."""

import os
from collections.abc import Iterable

from launcher import rules
from launcher.base import paths
from launcher.base.files import Table
from launcher.base.names import RouteName
from launcher.claude import locations, variables
from launcher.model.access import grants, stores
from launcher.model.launch import COMMAND_ENV, Launch
from launcher.model.plan import Plan


def strict(places: dict[str, list[str]], opened: list[str], protected: list[str], names: Iterable[str]) -> Table:
    """The sandbox's lists, for a launch and for `export`: stores that are not `opened`, and variables, are hidden."""
    hidden = [path for name, found in places.items() if name not in opened for path in found]
    filesystem = {"denyRead": list(dict.fromkeys(hidden)), "denyWrite": protected}
    if opened:
        filesystem["allowRead"] = [path for name in opened for path in places[name]]
    return {"filesystem": filesystem, "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in names]}}


def sandboxed(launch: Launch) -> Launch:
    host, project = launch.host, launch.host.project
    protected = [host.disk.real(os.path.join(host.home, path)) for path in locations.DEFAULT_WRITABLE]
    writable = [grant.path for grant in grants(launch) if grant.access != "read"]
    config = host.disk.real(host.folders.config)
    if any(paths.within(config, folder) for folder in writable):
        protected.append(config)
    # Git needs the top level from a subfolder, and the main checkout's git directory from a linked worktree.
    needed = [project.root, project.outer_git_dir] if project.outer_git_dir else [project.root]
    if project.common_dir and (project.outer_git_dir or project.cwd != project.root):
        # Older releases protect these only in the start folder.
        protected += [os.path.join(project.common_dir, name) for name in ("hooks", "config")]
    if project.cwd != project.root:
        protected += [os.path.join(project.root, ".claude", name) for name in ("settings.json", "settings.local.json")]
    names = variables.MODEL_KEYS + (variables.BEDROCK_KEYS if launch.is_on(variables.BEDROCK) else ())
    sandbox = strict(stores(host), launch.config.profile.reopened, protected, names)
    sandbox["filesystem"]["allowWrite"] = needed
    env = {name: value for name, value in launch.config.profile.env.items() if name != variables.CONFIG_DIR}
    env |= {variables.SCRUB: "0", variables.ENV_FILE: os.path.join(host.session, COMMAND_ENV)}
    return launch.adding({"sandbox": sandbox, "env": env})


def plan(launch: Launch, route: RouteName, *obstacles: rules.Rule, flags: tuple[str, ...] = ()) -> Plan:
    argv = (launch.host.claude.path, *flags, *launch.args.words)
    return Plan(launch, route, argv, findings=rules.apply(launch, *obstacles))
