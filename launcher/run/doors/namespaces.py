"""The network namespaces of a session's commands, as the host sees them. On Linux each command has its own."""

import ctypes
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from launcher.base import files, process
from launcher.run.doors.streams import loopback_sockets

NS_GET_USERNS = 0xB701
LISTENING = "0A"

_libc = ctypes.CDLL(None)


def _network(pid: int | str) -> str:
    return os.readlink(f"/proc/{pid}/ns/net")


def _parent(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])


class Command(NamedTuple):
    """The first process in a command's sandbox, which lasts as long as the command."""

    pid: int
    birth: str

    @property
    def running(self) -> bool:
        return process.birth(self.pid) == self.birth

    def listeners(self) -> Iterator[tuple[int, int]]:
        """The port and inode of each socket that listens in it."""
        for name in ("tcp", "tcp6"):
            with suppress(OSError), open(f"/proc/{self.pid}/net/{name}") as table:
                for row in map(str.split, table):
                    if row[3] == LISTENING:
                        yield int(row[1].rpartition(":")[2], 16), int(row[9])

    def sockets(self) -> list[socket.socket]:
        """`loopback_sockets` inside it. A process cannot come back from a user namespace, so a child makes them."""
        ours, theirs = socket.socketpair()
        with ours, theirs, open(f"/proc/{self.pid}/ns/net") as network:
            if not self.running:
                raise ProcessLookupError
            if (child := os.fork()) == 0:
                try:
                    # Owning the user namespace is what lets us join the network. Root needs no such step.
                    _libc.setns(fcntl.ioctl(network, NS_GET_USERNS), 0)
                    if _libc.setns(network.fileno(), 0) == 0:
                        made = loopback_sockets()
                        socket.send_fds(theirs, [b"."], [each.fileno() for each in made])
                finally:
                    os._exit(0)
            if os.waitpid(child, 0)[1] == 0:
                ours.setblocking(False)
                with suppress(BlockingIOError):
                    return [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(ours, 1, 2)[1]]
        raise PermissionError(0, "the command's network cannot be joined")


def find(network: str, mark: tuple[str, str]) -> Command | None:
    """The command in this network, if it is the session's.

    A command can name any network and forge its own variables. So `mark` is looked for in the process that started the
    sandbox, which is outside every sandbox.
    """
    host = _network("self")
    for pid in (int(name) for name in files.names("/proc") if name.isdigit() and network != host):
        with suppress(OSError):
            birth = process.birth(pid)
            if birth and _network(pid) == network and _network(parent := _parent(pid)) == host:
                return Command(pid, birth) if mark in process.environment_of(parent).items() else None
    return None
