"""What runs in place of a hook, MCP server or status line, and gives it the limits of `!`.

A launch copies this package into the session's folder, where commands cannot change it. It starts once for each
helper, so it imports nothing of the launcher's and nothing slow.
"""

import os

GLOB = frozenset("*?[")


class Limits:
    """Written at launch from the settings that `!` gets. Paths are real."""

    session: str
    config_dir: str
    sandbox: str  # bubblewrap, or sandbox-exec
    prefix: str  # the user's own CLAUDE_CODE_SHELL_PREFIX
    enclose: str
    trusted: list[str]
    online: list[str]
    servers: list[tuple[str, list[str]]]  # each MCP server's name and command line
    variables: list[str]  # hidden
    editable: list[str]  # where commands write; the project comes first
    writable: list[str]
    protected: list[str]
    hidden: list[str]  # and patterns
    shown: list[str]
    stores: list[str]  # never shown, whatever a helper names
    links: list[tuple[str, str]]
    projects: list[str]
    git_dirs: list[str]
    in_project: list[str]  # what Claude Code's sandbox protects in each of these
    in_git: list[str]

    def __init__(self, **values: object) -> None:
        vars(self).update(values)


def within(path: str, folders: "list[str] | tuple[str, ...]") -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def entries(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []
