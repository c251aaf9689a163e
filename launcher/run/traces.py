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


def candidates(host: Host, scrubbed: bool, in_guest: bool) -> list[str]:
    """Where a placeholder may appear."""
    if host.platform != "linux" and not in_guest:
        return []
    names = (placeholders.SCRUB_PROJECT if scrubbed else []) + placeholders.SANDBOX_PROJECT
    places = [(folder, names) for folder in host.project.folders]
    places += [
        (folder, placeholders.SANDBOX_GIT) for folder in (host.project.git_dir, host.project.common_dir) if folder
    ]
    above = (folder for folder in paths.lineage(host.project.cwd) if folder not in ("/", host.project.cwd))
    places += [
        (folder, [".mcp.json"] if folder == host.home else [".mcp.json", ".claude"])
        for folder in above
        if (scrubbed and not in_guest) or paths.within(folder, host.project.root)
    ]
    found: list[str] = []
    if scrubbed and not in_guest:
        search = [each for each in host.env.get("PATH", "").split(os.pathsep) if paths.within(each, host.home)]
        in_home = [*locations.DEFAULT_WRITABLE, *placeholders.SCRUB_HOME, *placeholders.SCRUB_HOME_MOUNTS]
        places.append((host.home, [*(os.path.relpath(each, host.home) for each in search), *in_home]))
        found += placeholders.SCRUB_OTHER
    found += [f"{folder}/{name}" for folder, inside in places for name in inside]
    return list(dict.fromkeys(found))


def _inside_writable(plan: Plan) -> list[str]:
    """What keeps a protected path from being made: a mount point for it, or for a folder on the way to it."""
    writable, inner = values(plan.launch.access.writable), plan.innermost.launch
    protected = [path for path in values(inner.access.protected) if not paths.is_glob(os.path.basename(path))]
    protected += [f"{grant.path}/.claude" for grant in grants.of(inner) if grant.access == "work"]
    on_the_way = dict.fromkeys(step for path in protected for step in paths.lineage(path))
    return [path for path in on_the_way if path not in writable and any(paths.within(path, top) for top in writable)]


def expected(plan: Plan) -> list[str]:
    """Where a placeholder may appear."""
    host, in_guest = plan.launch.host, plan.innermost is not plan
    if host.platform != "linux" and not in_guest:
        return []
    return list(dict.fromkeys(candidates(host, plan.innermost.launch.scrubbed, in_guest) + _inside_writable(plan)))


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
    untouched = name in _WRITABLE or not info.st_mode & 0o222
    return not (stat.S_ISREG(info.st_mode) and (_has_claudes_content(path) if info.st_size else untouched))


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
