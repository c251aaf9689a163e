"""The grants that the user has given with `sbx allow`: a profile's keys, for one project or for all."""

import os
from functools import reduce

from launcher.base import shapes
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


def sources(folders: Folders, root: str, platform: Platform) -> list[Source]:
    """Highest first."""
    file = path(folders)
    if (content := keys.read(file)) is None:
        return []
    table = keys.parse(content, file, SHAPE, platform)
    parts = {f'projects."{root}".': table.get("projects", {}).get(root), "everywhere.": table.get("everywhere")}
    return [Source(file, keys.checked(part, file, prefix)) for prefix, part in parts.items() if part]
