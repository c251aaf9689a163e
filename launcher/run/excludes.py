"""A repository's info/exclude: our lines that keep placeholders from the host's git, and those that scrub leaves."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from launcher.base import files, paths
from launcher.claude import placeholders
from launcher.host import project
from launcher.run import traces
from launcher.state.session_records import Record


def _edit(path: str, change: Callable[[bytes], bytes]) -> None:
    """Commands can write this file and the folders above it, so no link is followed."""
    *folders, name = path.split("/")[1:]
    draft = f"{name}.{os.urandom(4).hex()}.tmp"
    with suppress(OSError), ExitStack() as stack:
        folder = None

        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)

        for step in ("/", *folders):
            folder = opener(step, os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY))
            stack.callback(os.close, folder)
        before, mode, info = b"", 0o644, os.stat(".", dir_fd=folder)
        with suppress(FileNotFoundError), open(name, "rb", opener=opener) as file:
            info = os.fstat(file.fileno())
            if not stat.S_ISREG(info.st_mode) or info.st_size > files.MAX_BYTES:
                return
            before, mode = file.read(), stat.S_IMODE(info.st_mode)
        if (after := change(before)) != before:
            try:
                with open(draft, "xb", opener=opener) as new:
                    os.fchmod(new.fileno(), mode)
                    if os.geteuid() == 0:
                        os.fchown(new.fileno(), info.st_uid, info.st_gid)
                    new.write(after)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise


def _without(content: bytes, block: bytes, keep: int = 0) -> bytes:
    for found in reversed(list(re.finditer(rb"\n?" + block, content))[keep:]):
        before, after = content[: found.start()], content[found.end() :]
        content = before + (b"\n" if before[-1:] not in b"\n" and after else b"") + after
    return content


def remove_scrubs(exclude: str, keep: int) -> None:
    lines = b"|".join(re.escape(name.encode()) for name in placeholders.SCRUB_PROJECT)
    block = placeholders.EXCLUDE_HEADING + rb"\n(?:/(?:" + lines + rb")\n)*"
    _edit(exclude, lambda content: _without(content, block, keep))


class Lines:
    """One session's. A line goes as soon as its path holds something real, which git must not leave out of a commit."""

    def __init__(self, record: Record) -> None:
        around = project.around(record.cwd, os.path.realpath(os.path.expanduser("~")))
        self._trees = {around.root, around.main_checkout}
        self._git = around.common_dir or os.path.join(around.root, ".git")  # a command may yet run `git init`
        self._session = os.path.basename(record.folder)
        inside = [path[len(around.root) :] for path in record.claims if paths.within(path, around.root)]
        parents = {os.path.dirname(name) for name in inside}
        self.names = [name for name in inside if name not in parents and "/.git/" not in name and name.isprintable()]
        self._written: list[str] = []

    def outdated(self) -> list[str] | None:
        """The names that the file should have, if it has others. All work trees of a repository share it."""
        trees = self._trees | set(project.linked_trees(self._git))
        wanted = [name for name in self.names if not any(traces.is_real(tree + name) for tree in trees)]
        return wanted if wanted != self._written and os.path.isdir(f"{self._git}/info") else None

    def write(self, names: list[str]) -> None:
        first, last = f"# sbx-claude: placeholders, until session {self._session} ends", "# sbx-claude: end"
        patterns = (re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in names)
        block = os.fsencode("\n".join(["", first, *patterns, last, ""])) if names else b""
        old = re.escape(os.fsencode(first)) + rb"\n(?:/.*\n)*" + last.encode() + rb"\n?"
        _edit(f"{self._git}/info/exclude", lambda content: _without(content, old) + block)
        self._written = names
