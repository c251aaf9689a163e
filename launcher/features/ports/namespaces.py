"""The network namespaces of a session's commands, as the host sees them. On Linux each command has its own."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from launcher.base import process
from launcher.features import loopback

NS_GET_USERNS = 0xB701
RECENT_SECONDS = 2  # a sandbox that is still being set up may not let us in at the first look
BATCH = 8  # connections that one fork makes sockets for

# From sock_diag(7): a dump of the TCP sockets in one state.
SOCK_DIAG = (socket.AF_NETLINK, socket.SOCK_DGRAM, 4)
BY_FAMILY, DUMP, LISTENING = 20, 0x301, 1 << 10
HEADER, REQUEST, ANSWER = map(struct.Struct, ("=IH", "=IHH8xBB2xI48x", "=20xH62xI"))

_libc = ctypes.CDLL(None)


def _network(pid: int | str) -> str:
    return os.readlink(f"/proc/{pid}/ns/net")


def _parent(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])


def _batch() -> list[socket.socket]:
    return [each for _ in range(BATCH) for each in loopback.new_sockets()]


class Command:
    """The network of a command, by the first process in its sandbox, which lasts as long as the command."""

    def __init__(self, pid: int, birth: str) -> None:
        self.pid, self._birth, self._turn = pid, birth, threading.Lock()
        self._diagnostics, *spare = self._made(lambda: [socket.socket(*SOCK_DIAG), *_batch()])
        self._spare = spare

    @property
    def running(self) -> bool:
        return process.birth(self.pid) == self._birth

    def _made(self, make: loopback.Sockets) -> list[socket.socket]:
        """Sockets inside it. A process cannot come back from a user namespace, so a child makes them."""
        ours, theirs = socket.socketpair()
        with ours, theirs, open(f"/proc/{self.pid}/ns/net") as network:
            if not self.running:
                raise ProcessLookupError(errno.ESRCH, "the command has ended")
            if (child := os.fork()) == 0:
                try:
                    # Owning the user namespace is what lets us join the network. Root needs no such step.
                    _libc.setns(fcntl.ioctl(network, NS_GET_USERNS), 0)
                    if _libc.setns(network.fileno(), 0) == 0:
                        made = make()
                        socket.send_fds(theirs, [b"."], [each.fileno() for each in made])
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            ours.setblocking(False)
            with suppress(BlockingIOError):
                return [socket.socket(fileno=each) for each in socket.recv_fds(ours, 1, 2 * BATCH + 1)[1]]
        raise PermissionError(errno.EPERM, "its network cannot be joined")

    def sockets(self) -> list[socket.socket]:
        """As `loopback.new_sockets`, inside it."""
        with self._turn:
            self._spare = self._spare or self._made(_batch)
            count = len({each.family for each in self._spare})
            taken, self._spare = self._spare[:count], self._spare[count:]
            return taken

    def listeners(self) -> Iterator[tuple[int, int]]:
        """The port and inode of each socket that listens in it. Reading /proc/net/tcp would take milliseconds."""
        for family in loopback.ADDRESSES:
            self._diagnostics.send(REQUEST.pack(REQUEST.size, BY_FAMILY, DUMP, family, socket.IPPROTO_TCP, LISTENING))
            answers = b""
            while True:
                answers = answers or self._diagnostics.recv(1 << 16)
                size, kind = HEADER.unpack_from(answers)
                if kind != BY_FAMILY:  # the end, or no such family
                    break
                port, inode = ANSWER.unpack_from(answers)
                yield socket.ntohs(port), inode
                answers = answers[size:]


def _starts_a_command(pid: int, mark: tuple[str, str]) -> bool:
    """Whether a process is the bubblewrap of one of the session's commands. That of a helper has the mark too."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return b"\0--setenv\0SANDBOX_RUNTIME\0" in file.read() and mark in process.environment_of(pid).items()


class Search:
    """For the first process of each of a session's commands.

    A command can forge its own variables. So `mark` is looked for in the process that started the sandbox, which is
    outside every sandbox.
    """

    def __init__(self, mark: tuple[str, str]) -> None:
        self._mark = mark
        self._first_seen: dict[int, float] = {}

    def _recent(self) -> list[int]:
        """Looking into every process would take milliseconds, each time."""
        now, pids = time.monotonic(), (int(name) for name in os.listdir("/proc") if name.isdigit())
        self._first_seen = {pid: self._first_seen.get(pid, now) for pid in pids}
        return [pid for pid, since in self._first_seen.items() if now - since < RECENT_SECONDS]

    def started(self) -> Iterator[tuple[int, str]]:
        """The id and birth of those that have started lately."""
        host = _network("self")
        for pid in self._recent():
            with suppress(OSError):
                is_first = _network(pid) != host and _network(parent := _parent(pid)) == host
                if is_first and (birth := process.birth(pid)) and _starts_a_command(parent, self._mark):
                    yield pid, birth
