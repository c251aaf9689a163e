"""The paths that the user's tools need: the table's, git's configuration, and the programs on PATH."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from launcher.base import paths
from launcher.claude import locations, variables
from launcher.claude.settings import REPOSITORY
from launcher.features import prefix
from launcher.features.toolchains import tools
from launcher.model import stores
from launcher.model.facts import Host
from launcher.model.launch import Launch

MAX_HOPS, MAX_GIT_FILES = 8, 100


def matches(host: Host, pattern: str) -> list[str]:
    """The paths that exist. Only the last part can hold a *."""
    folder, name = os.path.split(pattern)
    if not stores.may_exist(host, pattern):
        return []
    if "*" in name:
        return [entry for entry in host.disk.entries(folder) or () if fnmatchcase(os.path.basename(entry), name)]
    return [pattern] if host.disk.exists(pattern) else []


def _git(host: Host, files: list[str]) -> list[str]:
    """With what they include or name. A file that commands can edit is not followed."""
    for file in files:
        if paths.within(host.disk.real(file), host.project.root):
            continue
        for line in host.disk.text(file).splitlines():
            key, _, value = line.partition("=")
            if key.strip().lower() in tools.GIT_KEYS and len(files) < MAX_GIT_FILES:
                value = value.partition(" #")[0].partition(" ;")[0].strip().strip('"')
                if (path := paths.absolute(value, host.home, os.path.dirname(file))) not in files:
                    files.append(path)
    return files


def _installation(folder: str) -> list[str]:
    """A folder of programs, and what they load."""
    head, modules, _ = folder.partition("/node_modules/")
    above, name = os.path.split(folder)
    beside = tools.BESIDE_BIN if name in ("bin", "sbin") else ()
    return [head + modules.rstrip("/"), *(f"{above}/{each}" for each in beside)]


def _behind_link(host: Host, link: str) -> Iterator[str]:
    for _ in range(MAX_HOPS):
        target = host.disk.target(link)
        if not target or paths.within(target, host.project.root):
            return
        yield target
        # A program right in a dot folder may lie beside its credentials.
        if not any(name.startswith(".") for name in target.split("/")[-2:]):
            yield from _installation(os.path.dirname(target))
        link = target


def _programs(host: Host, search: list[str]) -> Iterator[str]:
    for folder in search:
        if paths.within(host.disk.real(folder), host.project.root) or not host.disk.exists(folder):
            continue  # commands could choose what a link there leads to
        yield from _installation(folder)
        if paths.within(folder, host.home):
            for link in host.disk.links(folder):
                yield from _behind_link(host, link)


def paths_of(launch: Launch, every_tool: bool) -> list[str]:
    """As tools spell them. A repository's variables have no say in it."""
    host = launch.host
    moved = [(name, value) for name, _ in host.moved if (value := launch.written(name, *REPOSITORY))]

    def spelled(places: list[str]) -> list[str]:
        return [path for pattern in stores.spellings(host, places, moved) for path in matches(host, pattern)]

    found = [*_git(host, spelled(tools.GIT_CONFIG)), *spelled(tools.GIT_FILES), host.disk.real(host.claude.path)]
    found += stores.folders(host, [launch.written(variables.ENV_FILE, *REPOSITORY)])
    found += stores.folders(host, [prefix.as_written(launch, *REPOSITORY).partition(" -")[0]])
    if every_tool:
        search = stores.folders(host, [launch.written("PATH", *REPOSITORY)])
        found += [*spelled(tools.TOOLS), *_programs(host, [each for each in search if not paths.is_system(each)])]
        found += [link for folder in spelled([".claude/skills"]) for link in host.disk.links(folder)]
    shared = set(map(host.disk.real, stores.spellings(host, locations.SHARED_FOLDERS, moved))) | {host.home}
    found = [path for path in dict.fromkeys(found) if host.disk.exists(path) and host.disk.real(path) not in shared]
    return [*found, f"{host.config_dir}/{tools.SNAPSHOTS}"]
