"""A process that stays behind when the launcher becomes Claude Code."""

import _signal  # type: ignore[import-not-found]  # `signal` takes a millisecond to wrap it in enums
import os
import select
from collections.abc import Callable, Iterator
from contextlib import suppress

from launcher.base import process

TICK_SECONDS = 0.2


def _ticks(pid: int, birth: str | None) -> Iterator[None]:
    ended = []
    with suppress(OSError):  # an old kernel has no pidfd, which only makes the end less prompt
        if hasattr(os, "pidfd_open"):
            ended.append(os.pidfd_open(pid))
    while process.birth(pid) == birth:
        yield
        select.select(ended, [], [], TICK_SECONDS)


def fork(work: Callable[[Iterator[None]], None], keep: int = -1, orphan: bool = False) -> int:
    """`work` is given ticks that go on until this process has ended. Of the open descriptors it has only `keep`."""
    pid = os.getpid()
    birth = process.birth(pid)
    if child := os.fork():
        return child
    try:
        os.setsid()
        if not orphan or os.fork() == 0:
            for number in (_signal.SIGCHLD, _signal.SIGHUP, _signal.SIGTERM):
                _signal.signal(number, _signal.SIG_DFL)
            os.chdir("/")
            # Replaced, not closed: an object that still owns a number must not close a later file.
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in set(map(int, os.listdir("/dev/fd"))) - {keep, nowhere}:
                os.dup2(nowhere, descriptor, inheritable=descriptor < 3)
            work(_ticks(pid, birth))
    finally:
        os._exit(0)


def leave(work: Callable[[Iterator[None]], None], keep: int = -1) -> None:
    """As `fork`, but it is no child of the program that replaces this one."""
    with suppress(ChildProcessError):  # whoever started us may ignore SIGCHLD
        os.waitpid(fork(work, keep, orphan=True), 0)


def wait(ticks: Iterator[None]) -> None:
    for _ in ticks:
        pass
