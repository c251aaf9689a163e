"""The paths that a repository tracks, from its index in any version."""

import os
from collections.abc import Callable, Iterator
from functools import cache

from launcher.base import files
from launcher.host import project

MAX_BYTES = 1 << 30
STAT_BYTES = 40
EXTENDED = 0x40


def _names(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    version, at, name = index[7], 12, b""
    for _ in range(int.from_bytes(index[8:12], "big")):
        flags = at + STAT_BYTES + hash_bytes
        start = flags + (4 if index[flags] & EXTENDED else 2)
        if version == 4:  # a name is the one before it, less so many bytes, and then its own end
            drop = index[start] & 0x7F
            while index[start] & 0x80:
                start += 1
                drop = (drop + 1) << 7 | index[start] & 0x7F
            end = index.index(0, start + 1)
            name, at = name[: len(name) - drop] + index[start + 1 : end], end + 1
        else:
            end = index.index(0, start)
            name, at = index[start:end], at + (end - at + 8) // 8 * 8
        yield name


def _tracked(git_dir: str, common_dir: str) -> set[str] | None:
    """Relative to the top level. None if the index cannot be read."""
    hash_bytes = 32 if b"objectformat = sha256" in files.peek(os.path.join(common_dir, "config")) else 20
    parts = [name for name in files.names(git_dir) if name == "index" or name.startswith("sharedindex.")]
    try:
        indexes = (files.peek(os.path.join(git_dir, part), MAX_BYTES) for part in parts)
        return {os.fsdecode(name) for index in indexes for name in _names(index, hash_bytes)}
    except (IndexError, ValueError):
        return None


def tracker() -> Callable[[str], bool]:
    """Tells whether the repository around a file tracks it, and reads each index once. In doubt it does."""
    tracked, around = cache(_tracked), cache(project.around)

    def is_tracked(path: str) -> bool:
        found = around(os.path.dirname(path), "/")  # a repository of dotfiles at the home folder counts too
        if not found.git_dir or not found.common_dir or "/.git/" in path:
            return False
        names = tracked(found.git_dir, found.common_dir)
        return names is None or os.path.relpath(path, found.root) in names

    return is_tracked
