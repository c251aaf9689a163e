"""One launch as the routes and the findings see it, and the paths that it opens and closes."""

import os
from collections.abc import Iterator

from launcher import paths, shapes
from launcher.arguments import Call
from launcher.claude import locations, schema, variables
from launcher.config.selection import Config
from launcher.host.facts import Host
from launcher.lean_typing import NamedTuple
from launcher.settings import Layer, Settings, entry_paths, rule_path, rule_pattern


class Case(NamedTuple):
    host: Host
    config: Config
    call: Call
    kind: str  # see Call.kind
    settings: Settings
    route: str = "direct"

    def variable(self, name: str) -> tuple[str | None, Layer | None]:
        return self.settings.variable(name, self.host.env)

    def is_on(self, name: str) -> bool:
        return variables.is_on(self.variable(name)[0])

    @property
    def scrubbed(self) -> bool:
        return self.host.platform == "linux" and self.is_on(variables.SCRUB)

    def unrouted(self) -> "Case":
        """With only the settings that people wrote."""
        layers = [layer for layer in self.settings.layers if layer.scope != "route"]
        return self._replace(settings=Settings(layers, self.settings.version))

    def short(self, path: str) -> str:
        return paths.shorten(path, self.host.home)


class Grant(NamedTuple):
    access: str  # "work" for a working directory, "write" or "read"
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


def _resolve(case: Case, path: str, root: str) -> str:
    path = paths.absolute(path, case.host.home, root)
    if paths.is_glob(path) and not case.host.disk.exists(path):
        # Brackets in the project's own path are not a pattern.
        inside = paths.within(path, case.host.project.root)
        path = max(paths.fixed_part(path), case.host.project.root if inside else "/", key=len)
    return case.host.disk.real(path)


def listed(case: Case, *keys: str) -> Iterator[tuple[str, str, Layer]]:
    """Each path in these sandbox lists, as written, with its key and layer."""
    for key in keys:
        for entry, layer in case.settings.entries(key):
            for path in entry_paths(entry):
                yield path, key, layer


def _from_edit_rules(case: Case, layer: Layer) -> tuple[list[Grant], list[Grant]]:
    """Those outside the project, and all."""
    host, key = case.host, "permissions.allow"
    rules = shapes.lookup(layer.data, key)
    patterns = (rule_pattern(rule, "Edit") for rule in (rules if isinstance(rules, list) else ()))
    spelled = (rule_path(pattern, layer.root, host.home, host.project.cwd) for pattern in patterns if pattern)
    found = [Grant("write", _resolve(case, path, "/"), key, layer) for path in spelled]
    return [grant for grant in found if not paths.within(grant.path, host.project.root)], found


def grants(case: Case, every_rule: bool = False) -> Iterator[Grant]:
    """Every path that something other than the route itself opens. Rules about the project add nothing to it."""
    project = case.host.project
    yield Grant("work", project.root, "working directory")
    if project.outer_git_dir:
        yield Grant("work", project.outer_git_dir, "git directory")
    for folder in case.call.values("--add-dir"):
        yield Grant("work", _resolve(case, folder, project.cwd), "--add-dir")
    for folder, key, layer in listed(case, "permissions.additionalDirectories"):
        yield Grant("work", _resolve(case, folder, project.cwd), key, layer)
    for access, names in (("write", ("allowWrite", "allow")), ("read", ("allowRead",))):
        for path, key, layer in listed(case, *(f"sandbox.filesystem.{name}" for name in names)):
            if layer.scope != "route":
                yield Grant(access, _resolve(case, path, layer.root), key, layer)
    for _, layer in case.settings.everywhere("permissions.allow"):
        if not case.settings.ignores(layer, "sandbox.filesystem.allowWrite"):
            outside, every = case.host.disk.once_for(layer, lambda layer: _from_edit_rules(case, layer))
            yield from every if every_rule else outside


def read_denies(case: Case, scopes: tuple[str, ...] | None = None) -> Iterator[str]:
    """The paths and patterns that settings close to reading, made absolute."""
    host = case.host
    spelled = [
        (paths.absolute(path, host.home, layer.root), layer) for path, _, layer in listed(case, *schema.READ_DENY_LISTS)
    ]
    for rule, layer in case.settings.entries("permissions.deny"):
        if pattern := rule_pattern(rule, "Read"):
            spelled.append((rule_path(pattern, layer.root, host.home, host.project.cwd), layer))
    for path, layer in spelled:
        if scopes is None or layer.scope in scopes:
            yield host.disk.real(path.removesuffix("/**") or "/")
