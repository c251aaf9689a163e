"""Claude Code's placeholders and git exclude lines: noting what was there before, and removing the rest."""

import os
import re
import stat
from contextlib import suppress

from launcher.base import files, paths
from launcher.claude import locations, placeholders
from launcher.model.facts import Host

# Claude Code makes these as files, so a folder of that name is the user's.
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
    """Where a placeholder may appear, each folder after what it holds."""
    project = host.project
    if host.platform != "linux" and not in_guest:
        return []
    names = (placeholders.SCRUB_PROJECT if scrubbed else []) + placeholders.SANDBOX_PROJECT
    places = [(folder, names) for folder in project.folders]
    places += [(folder, placeholders.SANDBOX_GIT) for folder in (project.git_dir, project.common_dir) if folder]
    found: list[str] = []
    if scrubbed and not in_guest:
        search = [each for each in host.env.get("PATH", "").split(os.pathsep) if paths.within(each, host.home)]
        in_home = [*locations.DEFAULT_WRITABLE, *placeholders.SCRUB_HOME, *placeholders.SCRUB_HOME_MOUNTS]
        places.append((host.home, [*(os.path.relpath(each, host.home) for each in search), *in_home]))
        folder = project.cwd
        while (folder := os.path.dirname(folder)) != "/":
            places.append((folder, [".mcp.json"] if folder == host.home else [".mcp.json", ".claude"]))
        found += placeholders.SCRUB_OTHER
    found += [f"{folder}/{name}" for folder, inside in places for name in inside]
    return list(dict.fromkeys(found))


def absent(places: list[str], host: Host) -> list[str]:
    """The real paths of those that do not exist."""
    return [host.disk.real(path) for path in places if not os.access(path, os.F_OK, follow_symlinks=False)]


def exclude_files(host: Host) -> list[str]:
    return [os.path.join(host.project.common_dir, "info/exclude")] if host.project.common_dir else []


def count_blocks(exclude: str) -> int:
    return files.peek(exclude).count(placeholders.EXCLUDE_HEADING)


def _redirected(path: str) -> bool:
    """Whether a link has appeared on the way to a path that was real at launch."""
    return os.path.realpath(path) != path


def remove_blocks(exclude: str, keep: int) -> None:
    lines = b"|".join(re.escape(name.encode()) for name in placeholders.SCRUB_PROJECT)
    content = files.peek(exclude)
    blocks = list(re.finditer(rb"\n?" + placeholders.EXCLUDE_HEADING + rb"\n(?:/(?:" + lines + rb")\n)*", content))
    if len(blocks) > keep and not _redirected(exclude):
        for block in reversed(blocks[keep:]):
            before, after = content[: block.start()], content[block.end() :]
            content = before + (b"\n" if before[-1:] not in b"\n" and after else b"") + after
        files.rewrite(exclude, content)


def _has_claudes_content(path: str) -> bool:
    from hashlib import sha256

    return sha256(files.peek(path)).hexdigest()[:32] in placeholders.CONTENT.get(os.path.basename(path), ())


def remove_placeholder(path: str) -> None:
    """Remove it only if it is still as Claude Code made it."""
    name = os.path.basename(path)
    with suppress(OSError, ValueError):
        info = os.lstat(path)
        if stat.S_ISDIR(info.st_mode):
            if name not in _NEVER_FOLDERS and not _redirected(path):
                os.rmdir(path)
        elif stat.S_ISREG(info.st_mode) and not _redirected(path):
            untouched = name in _WRITABLE or not info.st_mode & 0o222
            if _has_claudes_content(path) if info.st_size else untouched:
                os.unlink(path)
