"""Run the user's own programs on the host, where nothing that a command could have edited gets a say."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launcher.base import paths, process
from launcher.model.facts import Host


class Programs(NamedTuple):
    env: Mapping[str, str]
    root: str  # the project's
    home: str

    @staticmethod
    def of(host: Host) -> "Programs":
        return Programs(host.env, host.project.root, host.home)

    def without(self, *names: str) -> "Programs":
        return self._replace(env={name: value for name, value in self.env.items() if name not in names})

    def run(self, argv: Sequence[str], seconds: float = 15, feed: bytes = b"") -> process.Result | None:
        """From the home folder, and with the project off PATH. None if the program is not there."""
        path = process.which(paths.expand(argv[0], self.home), self.env, self.root, self.home)
        if not path:
            return None
        folders = self.env.get("PATH", os.defpath).split(os.pathsep)
        kept = (each for each in folders if not process.from_project(os.path.join(each, "."), self.root, self.home))
        from_home = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', self.home, path, *argv[1:]]
        return process.capture(from_home, {**self.env, "PATH": os.pathsep.join(kept)}, seconds, feed)

    def text(self, *argv: str) -> str:
        """What it prints, or nothing if it fails."""
        result = self.run(argv)
        return result.text if result and result.status == 0 else ""

    def git_config(self, folder: str) -> list[tuple[str, str, bool]]:
        """Each key and value, lowest first, and whether it is the repository's own, which a command can have made."""
        fields = self.text("git", "-C", folder, "config", "--null", "--show-scope", "--list").split("\0")
        pairs = zip(fields[::2], fields[1::2], strict=False)
        return [(*entry.partition("\n")[::2], scope in ("local", "worktree")) for scope, entry in pairs]
