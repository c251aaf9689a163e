"""The settings that every sandboxed route adds, and the variables that the launcher exports."""

import os

from launcher import paths
from launcher.case import Case, grants, stores
from launcher.claude import locations, variables
from launcher.files import Table

COMMAND_ENV = "env.sh"
SETTINGS = "settings.json"


def hiding(case: Case) -> Table:
    """Credential stores and the model's key, out of the commands' sight."""
    places, opened = stores(case.host), case.config.profile.reopened
    hidden = [path for name, found in places.items() if name not in opened for path in found]
    names = variables.MODEL_KEYS + (variables.BEDROCK_KEYS if case.is_on(variables.BEDROCK) else ())
    filesystem = {"denyRead": list(dict.fromkeys(hidden))}
    if opened:
        filesystem["allowRead"] = [path for name in opened for path in places[name]]
    return {"filesystem": filesystem, "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in names]}}


def settings(case: Case) -> Table:
    host, project = case.host, case.host.project
    sandbox = hiding(case)
    protected = [host.disk.real(os.path.join(host.home, path)) for path in locations.DEFAULT_WRITABLE]
    writable = [grant.path for grant in grants(case) if grant.access != "read"]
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
    sandbox["filesystem"] |= {"allowWrite": needed, "denyWrite": protected}
    env = {name: value for name, value in case.config.profile.env.items() if name != variables.CONFIG_DIR}
    env |= {variables.SCRUB: "0", variables.ENV_FILE: os.path.join(host.session, COMMAND_ENV)}
    return {"sandbox": sandbox, "env": env}


def exports(profile: str, route: str, verdict: str) -> dict[str, str]:
    return {"SBX_CLAUDE_PROFILE": profile, "SBX_CLAUDE_ROUTE": route, "SBX_CLAUDE_VERDICT": verdict}
