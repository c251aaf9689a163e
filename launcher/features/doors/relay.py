"""`[ports]` on Linux: make a port of one network answer in the others.

The networks are the host's and one for each running command. A `reach` port answers in every command. A `serve` port
answers everywhere while some command listens at it, and is left free otherwise, so that any of them can take it.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial

from launcher.features.doors import namespaces, streams
from launcher.features.doors.namespaces import Command

POLL_SECONDS = 0.1

Network = Command | None  # None is the host's


def _sockets(network: Network) -> streams.Sockets:
    return network.sockets if network else streams.loopback_sockets


class Relay:
    def __init__(self, serve: Sequence[int], reach: Sequence[int], mark: tuple[str, str]) -> None:
        self._serve, self._reach, self._mark = serve, reach, mark
        self._commands: dict[tuple[int, str], Command] = {}
        self._listeners: dict[tuple[int, Network, Network], streams.Listener] = {}  # by port, from and to
        self._changed = threading.Condition()
        streams.in_thread(self._follow)

    def admit(self, network: str) -> list[str]:
        """Open the ports for a command that is starting. Returns what its user should know."""
        with self._changed:
            try:
                first = namespaces.find(network, self._mark)
                command = self._commands[first] = self._commands.get(first) or Command(*first)
            except OSError as error:
                return [f"the profile's ports are closed to this command: {error.strerror}"]
            self._changed.notify()
            return [problem for where, problem in self._update() if where in (None, command)]

    def _follow(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._commands)
                self._update()
            time.sleep(POLL_SECONDS)

    def _servers(self) -> dict[int, Command]:
        ours = {inode for listener in self._listeners.values() for inode in listener.inodes}
        return {
            port: command
            for command in reversed(self._commands.values() if self._serve else ())
            for port, inode in command.listeners()
            if port in self._serve and inode not in ours
        }

    def _wanted(self) -> Iterator[tuple[int, Network, Network]]:
        yield from ((port, command, None) for port in self._reach for command in self._commands.values())
        for port, server in self._servers().items():
            yield from ((port, network, server) for network in (None, *self._commands.values()) if network != server)

    def _update(self) -> list[tuple[Network, str]]:
        self._commands = {first: command for first, command in self._commands.items() if command.running}
        wanted, problems = set(self._wanted()), []
        for key in self._listeners.keys() - wanted:
            self._listeners.pop(key).close()
        for key in wanted - self._listeners.keys():
            port, source, target = key
            try:
                forward = partial(streams.forward, sockets=_sockets(target), port=port)
                self._listeners[key] = streams.Listener(streams.listen(_sockets(source)(), port), forward)
            except OSError as error:
                where = (
                    "in this command" if source else "on the host, so the browser does not reach this session's server"
                )
                problems.append((source, f"port {port} cannot be opened {where}: {error.strerror}"))
        return problems
