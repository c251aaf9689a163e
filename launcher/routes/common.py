"""What every sandboxed route has in common."""

import os
from collections.abc import Iterable

from launcher import rules
from launcher.base import paths, shapes
from launcher.base.files import Table
from launcher.base.names import RouteName
from launcher.claude import keys, locations, variables
from launcher.model import access, environment, helpers
from launcher.model.launch import COMMAND_ENV, Launch
from launcher.model.plan import Plan
from launcher.model.stores import stores
from launcher.routes import doors, view

PACKAGE = os.path.dirname(os.path.dirname(__file__))
INSTALLED = (PACKAGE, os.path.join(os.path.dirname(PACKAGE), "_sbx_claude.py"))
_IN_A_RULE = str.maketrans({"(": "\\(", ")": "\\)"})


def strict(places: dict[str, list[str]], opened: list[str], protected: list[str], names: Iterable[str]) -> Table:
    """The sandbox's lists, for a launch and for `export`: stores that are not `opened`, and variables, are hidden."""
    hidden = [path for name, found in places.items() if name not in opened for path in found]
    filesystem = {"denyRead": list(dict.fromkeys(hidden)), "denyWrite": protected}
    if opened:
        filesystem["allowRead"] = [path for name in opened for path in places[name]]
    return {"filesystem": filesystem, "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in names]}}


def _protected(launch: Launch) -> list[str]:
    host, project = launch.host, launch.host.project
    protected = [host.disk.real(os.path.join(host.home, path)) for path in locations.DEFAULT_WRITABLE]
    config = host.disk.real(host.folders.config)
    if any(paths.within(config, folder) for folder in access.writable(launch)):
        protected.append(config)
    if project.common_dir and (project.outer_git_dir or project.cwd != project.root):
        # Older releases protect these only in the start folder.
        protected += [os.path.join(project.common_dir, name) for name in ("hooks", "config")]
    if project.cwd != project.root:
        protected += [os.path.join(project.root, ".claude", name) for name in ("settings.json", "settings.local.json")]
    return protected


def _file_tool_rules(launch: Launch) -> list[str]:
    """Claude reads its own memory and long outputs among the transcripts."""
    host, spared = launch.host, (*launch.config.profile.reopened, "transcripts")
    own = [host.disk.real(path) for path in (*host.folders[1:], *INSTALLED)]
    closed = {
        "Read": [path for name, found in stores(host).items() if name not in spared for path in found],
        "Edit": [path for path in own if not paths.within(path, host.project.root) and not host.is_guest],
    }
    return [f"{tool}(/{path.translate(_IN_A_RULE)})" for tool, found in closed.items() for path in dict.fromkeys(found)]


def _sandboxed(launch: Launch) -> Launch:
    host, project, profile, seen = launch.host, launch.host.project, launch.config.profile, view.of(launch)
    # Git needs the top level from a subfolder, and the main checkout's git directory from a linked worktree.
    needed = [project.root, project.outer_git_dir] if project.outer_git_dir else [project.root]
    sandbox = strict(stores(host), profile.reopened, _protected(launch), environment.to_hide(launch))
    filesystem = {"allowWrite": needed, "denyRead": seen.hidden, "allowRead": seen.shown}
    env = {name: value for name, value in profile.env.items() if name != variables.CONFIG_DIR}
    env |= {variables.SCRUB: "0", variables.ENV_FILE: os.path.join(host.session, COMMAND_ENV)}
    if not helpers.obstacle(launch):
        env[variables.PREFIX] = helpers.prefix(launch)
        filesystem["allowRead"] = [*seen.shown, host.disk.real(helpers.prefix(launch))]  # commands start through it too
    sandbox = shapes.merge(sandbox, {"filesystem": filesystem})
    launch = launch.adding({"sandbox": sandbox, "permissions": {"deny": _file_tool_rules(launch)}, "env": env})
    return doors.opened(launch)


def sandboxed(launch: Launch) -> Launch:
    """With the settings that every route has. `launch` has none of a route's yet."""
    return launch.host.disk.once_for(launch, _sandboxed)


def plan(launch: Launch, route: RouteName, *obstacles: rules.Rule, flags: tuple[str, ...] = ()) -> Plan:
    written = launch.unrouted().settings.winner(keys.BLOCK_WRITES)
    if launch.asks_nobody and not (written[0] is False and written[1] and written[1].scope == "profile"):
        launch = launch.adding(shapes.nest(keys.BLOCK_WRITES, True))
    argv, seen = (launch.host.claude.path, *flags, *launch.args.words), view.of(launch)
    found = (*rules.apply(launch, *obstacles), *view.notes(launch, seen))
    return Plan(launch, route, argv, findings=found, links=tuple(seen.links))
