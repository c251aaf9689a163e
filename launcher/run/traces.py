"""Claude Code's placeholders: noting what was there before, and removing the rest."""

import os
import stat
from contextlib import suppress
from hashlib import sha256

from launcher.base import files, paths
from launcher.claude import locations, placeholders
from launcher.host import project
from launcher.model import grants
from launcher.model.access import values
from launcher.model.facts import Host
from launcher.model.plan import Plan

# Claude Code makes these as files, so a folder of that name is the user's, unless it has the enclosure's sticky bit.
_NEVER_FOLDERS = (".vscode", ".idea", "scripts", ".github")
# It makes these writable. Any other placeholder is read-only, so a writable one is the user's.
_WRITABLE = {
    os.path.basename(name)
    for name in (
        *placeholders.SCRUB_PROJECT,
        *placeholders.SCRUB_HOME,
        *placeholders.SCRUB_OTHER,
        *placeholders.SANDBOX_GIT,
    )
}


def _in_project(host: Host, scrubbed: bool) -> list[str]:
    names = list(placeholders.SANDBOX_PROJECT)
    if scrubbed:
        names += placeholders.SCRUB_PROJECT
    found = [f"{folder}/{name}" for folder in host.project.folders for name in names]
    git_dirs = filter(None, (host.project.git_dir, host.project.common_dir))
    return found + [f"{folder}/{name}" for folder in git_dirs for name in placeholders.SANDBOX_GIT]


def _above(host: Host, top: str) -> list[str]:
    """In the folders from the working one's parent up to `top`, which Claude Code reads settings from."""
    found = []
    for folder in paths.lineage(host.project.cwd):
        if folder not in ("/", host.project.cwd) and paths.within(folder, top):
            found.append(f"{folder}/.mcp.json")
            if folder != host.home:
                found.append(f"{folder}/.claude")
    return found


def _outside_project(host: Host) -> list[str]:
    """Those of the scrub variable."""
    on_path = [each for each in host.env.get("PATH", "").split(os.pathsep) if paths.within(each, host.home)]
    in_home = [*locations.DEFAULT_WRITABLE, *placeholders.SCRUB_HOME, *placeholders.SCRUB_HOME_MOUNTS]
    return [*_above(host, "/"), *on_path, *(f"{host.home}/{name}" for name in in_home), *placeholders.SCRUB_OTHER]


def _inside_writable(plan: Plan) -> list[str]:
    """What keeps a protected path from being made: a mount point for it, or for a folder on the way to it."""
    inner = plan.innermost.launch
    protected = values(inner.access.protected)
    protected += [f"{grant.path}/.claude" for grant in grants.of(inner) if grant.access == "work"]
    on_the_way = dict.fromkeys(step for path in protected for step in paths.lineage(path))
    return [
        path
        for top in values(plan.launch.access.writable)
        for path in on_the_way
        if path != top and paths.within(path, top) and not paths.is_glob(path.removeprefix(top))
    ]


def expected(plan: Plan) -> list[str]:
    """Where a placeholder may appear."""
    host, in_guest, scrubbed = plan.launch.host, plan.innermost is not plan, plan.innermost.launch.scrubbed
    if host.platform != "linux" and not in_guest:
        return []
    found = [*_in_project(host, scrubbed), *_above(host, host.project.root), *_inside_writable(plan)]
    if scrubbed and not in_guest:
        found += _outside_project(host)
    return list(dict.fromkeys(found))


def absent(places: list[str], host: Host) -> list[str]:
    """The real paths of those that do not exist."""
    return [host.disk.real(path) for path in places if not os.access(path, os.F_OK, follow_symlinks=False)]


def exclude_files(host: Host) -> list[str]:
    return [os.path.join(host.project.common_dir, "info/exclude")] if host.project.common_dir else []


def count_blocks(exclude: str) -> int:
    return files.peek(exclude).count(placeholders.EXCLUDE_HEADING)


def _has_claudes_content(path: str) -> bool:
    if not (known := placeholders.CONTENT.get(os.path.basename(path))):
        return False
    return sha256(files.peek(path)).hexdigest()[:32] in known


def is_real(path: str) -> bool:
    """Whether something is there that is not as Claude Code makes it."""
    name = os.path.basename(path)
    try:
        info = os.lstat(path)
    except (OSError, ValueError):
        return False
    if stat.S_ISDIR(info.st_mode):
        return bool(files.names(path)) or (name in _NEVER_FOLDERS and not info.st_mode & stat.S_ISVTX)
    if not stat.S_ISREG(info.st_mode):
        return True
    if info.st_size:
        return not _has_claudes_content(path)
    return name not in _WRITABLE and bool(info.st_mode & 0o222)


def remove_placeholders(claims: set[str]) -> None:
    """An empty file that git tracks has come with a checkout, and stays."""
    for path in sorted(claims, reverse=True):  # what a folder holds sorts after it
        with suppress(OSError, ValueError):
            # Each was a real path at launch, so a link on the way has appeared since.
            if not os.path.lexists(path) or is_real(path) or os.path.realpath(path) != path:
                continue
            if os.path.isdir(path):
                os.rmdir(path)
            elif not project.is_tracked(path):
                os.unlink(path)
