"""A repository's `.sbx-claude.toml`: what tightens applies at once, and the rest waits for `sbx trust`."""

import os

from launcher import files, paths, shapes
from launcher.claude import schema
from launcher.config import keys
from launcher.files import Table
from launcher.lean_typing import Any, NamedTuple

FILE_NAME = ".sbx-claude.toml"

_TIGHT_VALUES: Table = {
    "on_uncontained": "refuse",
    "require_verified": True,
    "extends": "default",
    "settings.sandbox.failIfUnavailable": True,
    "settings.sandbox.autoAllowBashIfSandboxed": False,
    "settings.sandbox.network.strictAllowlist": True,
    "settings.sandbox.limits": "all",
    "settings.sandbox.credentials.preset": "standard",
    "settings.permissions.blockReadsOutsideWorkingDirectories": True,
    "settings.permissions.blockWritesOutsideWorkingDirectories": True,
    "settings.permissions.disableBypassPermissionsMode": "disable",
    "settings.permissions.disableAutoMode": "disable",
    **{f"settings.{key}": value for key, value in schema.STRICT.items()},
    **{f"settings.{key}": False for key, (loose, *_) in schema.LOOSE_SCALARS.items() if loose is True},
}
_TIGHT_KEYS = """description min_version settings.permissions.deny settings.permissions.ask
    settings.sandbox.filesystem.denyRead settings.sandbox.filesystem.denyWrite
    settings.sandbox.network.deniedDomains""".split()
_CREDENTIAL_LISTS = ("settings.sandbox.credentials.files", "settings.sandbox.credentials.envVars")


class Trust(NamedTuple):
    """What the user approved for one project."""

    content: str = ""
    domains: tuple[str, ...] = ()


class RepositoryFile(NamedTuple):
    file: str
    content: str  # its digest
    whole: Table
    tightening: Table
    grants: Table  # by dotted key


def _tightens(key: str, value: Any) -> bool:
    if key in _CREDENTIAL_LISTS:
        # `mask` would have the proxy send the real secret.
        return all(entry.get("mode") == "deny" for entry in value)
    return key in _TIGHT_KEYS or (key in _TIGHT_VALUES and value == _TIGHT_VALUES[key])


def divide(table: Table) -> tuple[Table, Table]:
    """The part that only tightens, and the rest by dotted key."""
    tightening: Table = {}
    grants: Table = {}
    for key, value in shapes.leaves(table):
        # A quoted key with dots in it spells like a nested one, but was not checked as one.
        if shapes.lookup(table, key) is value and _tightens(key, value):
            tightening = shapes.merge(tightening, shapes.nest(key, value))
        else:
            grants[key] = value
    return tightening, grants


def load(root: str, platform: str) -> RepositoryFile | None:
    path = os.path.join(root, FILE_NAME)
    content = keys.read(path)
    if content is None:
        return None
    table = keys.parse(content, path, keys.PROFILE, platform)
    return RepositoryFile(path, files.digest(content), table, *divide(table))


def trust_path(folders: paths.Folders, root: str) -> str:
    return os.path.join(folders.state, "trust", files.digest(root) + ".json")


def load_trust(folders: paths.Folders, root: str) -> Trust:
    if not os.path.isdir(os.path.join(folders.state, "trust")):
        return Trust()
    state = files.load_state(trust_path(folders, root), path=str, content=str, domains=list)
    return Trust(state["content"], tuple(state["domains"])) if state and state["path"] == root else Trust()


def save_trust(folders: paths.Folders, root: str, trust: Trust) -> None:
    files.save_state(trust_path(folders, root), {"path": root, **trust._asdict()})
