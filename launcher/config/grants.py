"""The grants that the user has given with `sbx allow`: a profile's keys, for one project or for all."""

import os
from functools import reduce

from launcher.base import files, shapes
from launcher.base.files import Table
from launcher.base.names import Platform
from launcher.base.paths import Folders
from launcher.config import keys
from launcher.config.profiles import Source

_ROWS = (shapes.nest(key, shapes.lookup(keys.PROFILE, key) or [str]) for found in keys.GRANTS.values() for key in found)
_GRANTED: Table = reduce(shapes.merge, _ROWS)
SHAPE: Table = {"everywhere": _GRANTED, "projects": {"*": _GRANTED}}


def path(folders: Folders) -> str:
    return os.path.join(folders.config, "grants.toml")


def _pointer(file: str) -> str:
    text = os.fsdecode(files.peek(file, 4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return os.path.realpath(os.path.join(os.path.dirname(file), text)) if text and "\0" not in text else ""


def project_of(root: str) -> str:
    """A linked worktree has the grants of its main checkout. A `.git` file can point anywhere, so that must agree."""
    marker = os.path.join(root, ".git")
    git_dir = _pointer(marker)
    main, between, _ = git_dir.rpartition("/.git/worktrees/")
    return main if between and _pointer(os.path.join(git_dir, "gitdir")) == marker else root


def sources(folders: Folders, root: str, platform: Platform) -> list[Source]:
    """Highest first."""
    file = path(folders)
    if (content := keys.read(file)) is None:
        return []
    table = keys.parse(content, file, SHAPE, platform)
    parts = {f'projects."{each}".': table.get("projects", {}).get(each) for each in (root, project_of(root))}
    parts["everywhere."] = table.get("everywhere")
    return [Source(file, keys.checked(part, file, prefix)) for prefix, part in parts.items() if part]
