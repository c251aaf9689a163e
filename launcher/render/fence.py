"""The write fence: settings that take back what the scrub variable makes writable.

`denyWrite` beats `allowWrite`, so it cannot close a folder that holds the project. Such a folder is hidden with
`denyRead`, which lays an empty tmpfs on it, and its other entries come back read-only through `allowRead`.
Hiding one of the scrub variable's own roots does nothing, because Claude Code mounts it again. So the hiding starts one
level down, and the root's other entries get `denyWrite`.
"""

import os
from fnmatch import fnmatchcase

from launcher.base import paths
from launcher.claude import keys, locations
from launcher.model.access import values
from launcher.model.facts import Host
from launcher.model.launch import Launch

COMFORTABLE = 300  # entries; each adds about 2 ms to every command
MAX_BYTES = 64_000  # the mounts and the command must fit in one argument of 128 KiB


def around(launch: Launch) -> "Fence":
    access, blocked = launch.access, launch.settings.value(keys.BLOCK_READS) is True
    return Fence(launch.host, frozenset(values(access.writable)), frozenset(values(access.hidden)), blocked)


class Fence:
    def __init__(self, host: Host, keep: frozenset[str], closed: frozenset[str], reads_blocked: bool) -> None:
        """`keep` stays writable, and `closed` stays hidden."""
        self._host, self._keep, self._closed = host, keep, closed
        self._disk = disk = host.disk
        self._above = {ancestor for path in self._keep for ancestor in paths.lineage(path)[1:]}
        self._patterns = [path for path in self._closed if paths.is_glob(path)]
        self.deny_write: list[str] = []
        self.deny_read: list[str] = []
        self.allow_read: list[str] = []
        self.links: list[tuple[str, str]] = []
        self.gaps: list[str] = []  # folders in which a command can still create or change something

        roots = {disk.real(root) for root in locations.SCRUB_WRITABLE if disk.exists(root)}
        for root in _outermost(roots):
            self._close_root(root)
        # /tmp stays writable, but not a home folder or a configuration that lies in it.
        precious = {disk.real(path) for path in (host.home, host.config_dir, host.folders.config)}
        for folder in _outermost({path for path in precious if paths.within(path, disk.real("/tmp"))}):
            self._close(folder)
        self.gaps += [path for path in self.deny_write + self.deny_read if paths.is_glob(path)]

        self.size = len(self.deny_write) + len(self.allow_read)
        if reads_blocked:
            # Bringing the home folder back would undo the block.
            needed = (host.config_dir, os.path.join(host.home, ".gitconfig"))
            self.allow_read = [
                p for p in self.allow_read if p in self._keep or p in needed or not paths.within(p, host.home)
            ]
        self.left_hidden, self.is_large = self._trim(), self.size > COMFORTABLE

    def _close_root(self, root: str) -> None:
        if root not in self._above or paths.within_any(root, self._keep):
            self._close(root)
            return
        entries = self._disk.entries(root)
        if entries is None or self._disk.writable(root):
            self.gaps.append(root)
        for entry in entries or [path for path in self._above if os.path.dirname(path) == root]:
            if self._disk.real(entry) == entry:
                self._close(entry)

    def _close(self, path: str) -> None:
        if paths.within_any(path, self._keep):
            return
        if path in self._above:
            self.deny_read.append(path)
            self._bring_back(path)
        else:
            self.deny_write.append(path)

    def _is_closed(self, path: str) -> bool:
        return path in self._closed or any(fnmatchcase(path, pattern) for pattern in self._patterns)

    def _bring_back(self, folder: str) -> None:
        if self._is_closed(folder):  # whoever hid it says what is seen of it
            self.allow_read += [path for path in self._keep if paths.within(path, folder)]
            return
        for entry in self._disk.entries(folder) or ():
            real = self._disk.real(entry)
            if entry in self._above and entry not in self._keep:
                self._bring_back(entry)
            elif self._is_closed(real) or self._is_closed(entry):
                continue  # a path that is both allowed and denied is readable
            elif paths.is_glob(os.path.basename(entry)):
                continue  # as a pattern, it would allow what is denied beside it
            elif real == entry:
                self.allow_read.append(entry)
            else:
                self.links.append((entry, real))
                # Allowing a link mounts its target a second time, without the denials inside it.
                closed = any(map(self._is_closed, paths.lineage(real))) or any(
                    paths.within(p, real) for p in self._closed
                )
                if real not in self._above and not closed:
                    self.allow_read.append(entry)

    def _trim(self) -> int:
        """Leave out what does not fit, which only hides it. Configuration and tools come back first."""
        search = self._host.env.get("PATH", "").split(os.pathsep)
        tools = {ancestor for folder in search for ancestor in paths.lineage(folder)}
        room, kept = MAX_BYTES - sum(map(_cost, self.deny_write)), []
        for path in sorted(self.allow_read, key=lambda p: (p not in self._keep, p not in tools, "/." not in p)):
            room -= _cost(path)
            if room > 0:
                kept.append(path)
        dropped, self.allow_read = len(self.allow_read) - len(kept), sorted(kept)
        return dropped


def _cost(path: str) -> int:
    return 2 * len(path.encode(errors="replace")) + 16


def _outermost(folders: set[str]) -> list[str]:
    return sorted(folder for folder in folders if folders.isdisjoint(paths.lineage(folder)[1:]))
