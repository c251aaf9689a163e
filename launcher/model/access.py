"""What a launch opens and closes."""

import os
from collections.abc import Iterator

from launcher.base import paths, shapes
from launcher.base.lean_typing import Any, NamedTuple
from launcher.claude import keys, locations, variables
from launcher.claude.settings import Layer, entry_paths, rule_path, rule_pattern
from launcher.model.facts import Host
from launcher.model.launch import Launch


class Grant(NamedTuple):
    access: keys.Paths
    path: str  # real, and for a pattern the folder that holds its matches
    key: str
    layer: Layer | None = None


def stores(host: Host) -> dict[str, list[str]]:
    """The real paths of each credential store."""
    moved = tuple(map(host.env.get, locations.STORE_VARIABLES))
    return host.disk.once(("stores", moved, host.homes, host.key_files), lambda: _stores(host))


def _stores(host: Host) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, places in locations.CREDENTIAL_STORES.items():
        spelled = []
        for place in places:
            start, _, rest = place.partition("/")
            bases = [host.home, *host.homes] if start == "~" else host.env.get(start[1:], "").split(os.pathsep)
            spelled += [os.path.join(base, rest).rstrip("/") for base in bases if base and base != os.devnull]
        absolute = (
            path if path.startswith("/") else paths.absolute(path, host.home, host.project.cwd) for path in spelled
        )
        found[name] = list(dict.fromkeys(map(host.disk.real, absolute)))
    found["the model's key"] = [host.disk.real(file) for file in host.key_files]
    found["sbx-claude's state"] = [host.disk.real(host.folders.state), host.disk.real(host.folders.cache)]
    return found


def _resolve(launch: Launch, path: str, root: str) -> str:
    path = paths.absolute(path, launch.host.home, root)
    if paths.is_glob(path) and not launch.host.disk.exists(path):
        # Brackets in the project's own path are not a pattern.
        inside = paths.within(path, launch.host.project.root)
        path = max(paths.fixed_part(path), launch.host.project.root if inside else "/", key=len)
    return launch.host.disk.real(path)


def listed(launch: Launch, what: keys.Paths) -> Iterator[tuple[str, str, Layer]]:
    """Each path that settings list to that end, as written, with its key and layer."""
    for key in keys.listing(what):
        for entry, layer in launch.settings.entries(key):
            if not (isinstance(entry, dict) and entry.get("access") == "write"):  # which leaves reads alone
                yield from ((path, key, layer) for path in entry_paths(entry))


def _from_edit_rules(launch: Launch, layer: Layer) -> tuple[list[Grant], list[Grant]]:
    """Those outside the project, and all."""
    host, key = launch.host, "permissions.allow"
    rules = shapes.lookup(layer.data, key)
    patterns = (rule_pattern(rule, "Edit") for rule in (rules if isinstance(rules, list) else ()))
    spelled = (rule_path(pattern, layer.root, host.home, host.project.cwd) for pattern in patterns if pattern)
    found = [Grant("write", _resolve(launch, path, "/"), key, layer) for path in spelled]
    return [grant for grant in found if not paths.within(grant.path, host.project.root)], found


def grants(launch: Launch, every_rule: bool = False) -> Iterator[Grant]:
    """Every path that something other than the route itself opens. Rules about the project add nothing to it."""
    project = launch.host.project
    yield Grant("work", project.root, "working directory")
    if project.outer_git_dir:
        yield Grant("work", project.outer_git_dir, "git directory")
    for folder in launch.args.values("--add-dir"):
        yield Grant("work", _resolve(launch, folder, project.cwd), "--add-dir")
    for folder, key, layer in listed(launch, "work"):
        yield Grant("work", _resolve(launch, folder, project.cwd), key, layer)
    for access in ("write", "read"):
        for path, key, layer in listed(launch, access):
            if layer.scope != "route":
                yield Grant(access, _resolve(launch, path, layer.root), key, layer)
    for _, layer in launch.settings.everywhere("permissions.allow"):
        if not launch.settings.ignores(layer, "sandbox.filesystem.allowWrite"):
            outside, every = launch.host.disk.once_for(layer, lambda layer: _from_edit_rules(launch, layer))
            yield from every if every_rule else outside


def read_denies(launch: Launch, scopes: tuple[str, ...] | None = None) -> Iterator[str]:
    """The paths and patterns that settings close to reading, made absolute."""
    host = launch.host
    spelled = [(paths.absolute(path, host.home, layer.root), layer) for path, _, layer in listed(launch, "hide")]
    for rule, layer in launch.settings.entries("permissions.deny"):
        if pattern := rule_pattern(rule, "Read"):
            spelled.append((rule_path(pattern, layer.root, host.home, host.project.cwd), layer))
    for path, layer in spelled:
        if scopes is None or layer.scope in scopes:
            yield host.disk.real(path.removesuffix("/**") or "/")


def visible_stores(launch: Launch) -> Iterator[tuple[str, str]]:
    """The stores that exist and that no setting hides, by name and path. Claude Code takes `a[1]` for a pattern."""
    closed, disk = set(read_denies(launch)), launch.host.disk
    for name, places in stores(launch.host).items():
        for path in places:
            hidden = not paths.is_glob(path) and not closed.isdisjoint(paths.lineage(path))
            if not hidden and disk.exists(path):
                yield name, path


def key_is_visible(launch: Launch) -> bool:
    entries = launch.settings.entries(keys.HIDDEN_VARIABLES)
    hidden = [entry.get("name") for entry, layer in entries if not layer.rejected and entry.get("mode") == "deny"]
    return not launch.scrubbed and any(launch.variable(name)[0] for name in variables.MODEL_KEYS if name not in hidden)


def loosened(launch: Launch) -> Iterator[tuple[str, Any, Layer | None]]:
    """Each key that opens a promise, with its value and layer. No higher scope takes back a list or a port."""
    for key, row in keys.KEYS.items():
        if row.opens and launch.counts(key):
            if row.loose is keys.ANY:
                yield from ((key, value, layer) for value, layer in launch.settings.everywhere(key) if value)
            elif (found := launch.settings.winner(key))[0] == row.loose:
                yield key, *found
