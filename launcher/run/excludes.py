"""A repository's info/exclude: our lines that keep placeholders from the host's git, and those that scrub leaves."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from launcher.base import files, paths
from launcher.claude import placeholders
from launcher.host import project
from launcher.model.facts import Project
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
        if before and after and not before.endswith(b"\n"):
            before += b"\n"
        content = before + after
    return content


def remove_scrubs(exclude: str, keep: int) -> None:
    lines = b"|".join(re.escape(name.encode()) for name in placeholders.SCRUB_PROJECT)
    block = placeholders.EXCLUDE_HEADING + rb"\n(?:/(?:" + lines + rb")\n)*"
    _edit(exclude, lambda content: _without(content, block, keep))


def _git_dir(repository: Project) -> str:
    return repository.common_dir or os.path.join(repository.root, ".git")  # a command may yet run `git init`


class Line(NamedTuple):
    git_dir: str
    name: str  # from the top of a work tree, with a slash in front


class Lines:
    """One session's. A line goes as soon as its path holds something real, which git must not leave out of a commit."""

    def __init__(self, record: Record) -> None:
        home = os.path.realpath(os.path.expanduser("~"))
        own, parents = project.around(record.cwd, home), {os.path.dirname(path) for path in record.claims}
        others = {project.around(folder, home) for folder in parents if not paths.within(folder, own.root)}
        self._session = os.path.basename(record.folder)
        self._trees: dict[str, set[str]] = {}  # by git directory
        self._lines: set[Line] = set()
        self._written: list[Line] = []
        for repository in (own, *(other for other in others if other.git_dir)):
            git_dir, top = _git_dir(repository), repository.root
            self._trees.setdefault(git_dir, set()).update((top, repository.main_checkout))
            names = (path[len(top) :] for path in record.claims if paths.within(path, top) and path not in parents)
            self._lines.update(Line(git_dir, name) for name in names if "/.git/" not in name and name.isprintable())

    def outdated(self) -> list[Line] | None:
        """The lines that the files should have, if they have others. All work trees of a repository share one file."""
        trees = {
            git_dir: known | set(project.linked_trees(git_dir))
            for git_dir, known in self._trees.items()
            if os.path.isdir(f"{git_dir}/info")
        }
        wanted = [
            line
            for line in sorted(self._lines)
            if line.git_dir in trees and not any(traces.is_real(tree + line.name) for tree in trees[line.git_dir])
        ]
        return wanted if wanted != self._written else None

    def write(self, lines: list[Line]) -> None:
        for git_dir in self._trees:
            self._write_block(git_dir, [line.name for line in lines if line.git_dir == git_dir])
        self._written = lines

    def _write_block(self, git_dir: str, names: list[str]) -> None:
        first, last = f"# sbx-claude: placeholders, until session {self._session} ends", "# sbx-claude: end"
        patterns = (re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in names)
        block = os.fsencode("\n".join(["", first, *patterns, last, ""])) if names else b""
        old = re.escape(os.fsencode(first)) + rb"\n(?:/.*\n)*" + last.encode() + rb"\n?"
        _edit(f"{git_dir}/info/exclude", lambda content: _without(content, old) + block)
