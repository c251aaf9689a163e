"""A process that stays behind when the launcher becomes Claude Code, and is no child of it."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress

from launcher.base import process


def _wait_for(pid: int, birth: str | None) -> None:
    with suppress(OSError):  # an old kernel has no pidfd, and the loop below does the waiting
        if hasattr(os, "pidfd_open") and process.birth(pid) == birth:
            select.select([os.pidfd_open(pid)], [], [])
    while process.birth(pid) == birth:
        time.sleep(0.25)


def leave(work: Callable[[Callable[[], None]], None], keep: int) -> None:
    """`work` is given a function that waits for this process to end. Of the open descriptors it has only `keep`."""
    pid = os.getpid()
    birth = process.birth(pid)
    if child := os.fork():
        with suppress(ChildProcessError):  # whoever started us may ignore SIGCHLD
            os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            import signal

            for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            os.chdir("/")
            # Replaced, not closed: an object that still owns a number must not close a later file.
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in set(map(int, os.listdir("/dev/fd"))) - {keep, nowhere}:
                os.dup2(nowhere, descriptor, inheritable=descriptor < 3)
            work(lambda: _wait_for(pid, birth))
    finally:
        os._exit(0)
