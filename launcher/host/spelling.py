"""Paths on a file system that takes several spellings for one name: a Mac's, and Windows' drives under WSL."""

import os
from unicodedata import normalize

from launcher.base import paths
from launcher.model.facts import Disk

DATA_VOLUME = "/System/Volumes/Data"  # on a Mac, a second path to every file that can be written


def _folded(path: str) -> str:
    return normalize("NFD", path).casefold()


class FoldingDisk(Disk):
    """A real path is spelled as its folder lists it, so that paths can be compared as text."""

    def __init__(self, under: str = "/") -> None:
        super().__init__()
        self._under = under

    def real(self, path: str) -> str:
        found = self._as_listed(super().real(path))
        return (found.removeprefix(DATA_VOLUME) or "/") if paths.within(found, DATA_VOLUME) else found

    def _as_listed(self, path: str) -> str:
        if path == self._under or not paths.within(path, self._under):
            return path
        folder = self.once(("spelled", os.path.dirname(path)), lambda: self._as_listed(os.path.dirname(path)))
        entries, wanted = self.entries(folder) or [], os.path.join(folder, os.path.basename(path))
        if wanted in entries:
            return wanted
        by_name = self.once(("folded", folder), lambda: {_folded(entry): entry for entry in entries})
        return by_name.get(_folded(wanted), wanted)
