"""Claude Code's .claude.json, which holds the user's answers to its questions."""

import os

from launcher.base import files, paths
from launcher.claude import variables
from launcher.model.facts import Host, Project


def read(host: Host) -> files.Table:
    folder = host.config_dir if host.env.get(variables.CONFIG_DIR) else host.home
    return files.peek_json(os.path.join(folder, ".claude.json"), 64 * files.MAX_BYTES)


def is_trusted(state: files.Table, project: Project) -> bool:
    """Whether the user trusts the project. Trust in a folder above it does not reach into a repository."""
    known = state.get("projects")

    def covers(folder: str) -> bool:
        above = paths.within(project.cwd, folder) and (not project.git_dir or paths.within(folder, project.root))
        return above or folder in (project.root, project.main_checkout)

    return isinstance(known, dict) and any(
        isinstance(entry, dict) and entry.get("hasTrustDialogAccepted") is True and covers(folder)
        for folder, entry in known.items()
    )
