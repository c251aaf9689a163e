"""Listening on loopback, and copying bytes between two connections."""

import errno
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
CHUNK = 1 << 18

Sockets = Callable[[], list[socket.socket]]  # makes unconnected sockets in some network


def in_thread(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def loopback_sockets() -> list[socket.socket]:
    """One for IPv4, and one for IPv6 if the kernel has it."""
    made = [socket.socket(socket.AF_INET)]
    with suppress(OSError):
        made.append(socket.socket(socket.AF_INET6))
    return made


def listen(sockets: list[socket.socket], port: int) -> list[socket.socket]:
    """Those of them that now listen at localhost. Raises if the port is taken at either of its addresses."""
    listening = []
    for each in sockets:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            each.bind((LOOPBACK[each.family], port))
            each.listen(socket.SOMAXCONN)
            listening.append(each)
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:  # that one means IPv6 is turned off
                for other in sockets:
                    other.close()
                raise
            each.close()
    return listening


class Listener:
    """Hands each connection to `handle`, in a thread of its own."""

    def __init__(self, sockets: list[socket.socket], handle: Callable[[socket.socket], None]) -> None:
        self._sockets, self._handle, self._open = sockets, handle, True
        self.inodes = {os.fstat(each.fileno()).st_ino for each in sockets}
        self._threads = [in_thread(self._accept, each) for each in sockets]

    def _accept(self, listening: socket.socket) -> None:
        while self._open:
            try:
                in_thread(self._serve, listening.accept()[0])
            except (OSError, RuntimeError):  # closed, or out of descriptors or threads for now
                time.sleep(0.05 * self._open)

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, RuntimeError):
            self._handle(connection)

    def close(self) -> None:
        self._open = False
        for each, thread in zip(self._sockets, self._threads, strict=True):
            # Linux wakes a waiting `accept` at the shutdown, and macOS at the close.
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
                thread.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    buffer = memoryview(bytearray(CHUNK))
    try:
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)  # the other direction may have more to say
    except OSError:
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def join(one: socket.socket, other: socket.socket) -> None:
    for each in (one, other):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    back = in_thread(_copy, other, one)
    _copy(one, other)
    back.join()


def forward(client: socket.socket, sockets: Sockets, port: int) -> None:
    """Join a client to whichever address of localhost answers in another network."""
    with ExitStack() as stack:
        for each in [stack.enter_context(each) for each in sockets()]:
            if each.connect_ex((LOOPBACK[each.family], port)) == 0:
                join(client, each)
                return
