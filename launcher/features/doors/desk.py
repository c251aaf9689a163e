"""The process that answers a session's commands on the host, through door.sh. It ends with the session.

A request is three lines, with the session's secret, a verb and its argument, and for a signature a length and the
object. The answer is a word on a line, and then its text.
"""

import hmac
import os
import socket
from typing import BinaryIO

from launcher.base import terminal
from launcher.claude import variables
from launcher.features.doors import doors, signing, streams
from launcher.model.launch import COMMAND_ENV
from launcher.model.plan import Plan

MAX_LINE = 4096
MAX_OBJECT = 1 << 20
PATIENCE_SECONDS = 10


def _line(request: BinaryIO) -> str:
    return os.fsdecode(request.readline(MAX_LINE).rstrip(b"\n"))


class Desk:
    def __init__(self, plan: Plan, secret: str) -> None:
        launch, host = plan.innermost.launch, plan.launch.host
        self._secret, self._relay = secret, None
        self._signer = signing.Signer(host) if doors.signs_on_host(launch) else None
        if host.platform == "linux" and not launch.host.is_guest:
            from launcher.features.doors.relay import Relay

            mark = (variables.ENV_FILE, os.path.join(host.session, COMMAND_ENV))
            self._relay = Relay(doors.ports(launch, "serve"), doors.ports(launch, "reach"), mark)

    def _answer(self, verb: str, argument: str, request: BinaryIO) -> bytes:
        if verb == "ports" and self._relay:
            return b"done\n" + "".join(f"sbx-claude: {line}\n" for line in self._relay.admit(argument)).encode()
        size = _line(request)
        if not size.strip().isdecimal() or int(size) > MAX_OBJECT:
            raise signing.NotSigned(f"the limit for an object is {MAX_OBJECT // 1024} KiB")
        payload = request.read(int(size))
        if not self._signer or not self._signer.has(verb == "ssh", argument):
            return b"other\n"
        return b"done\n" + self._signer.sign(payload)

    def handle(self, connection: socket.socket) -> None:
        """Every user of the machine can connect to a port on its loopback, hence the secret."""
        connection.settimeout(PATIENCE_SECONDS)
        with connection.makefile("rb") as request:
            if hmac.compare_digest(os.fsencode(_line(request)), self._secret.encode()):
                try:
                    connection.sendall(self._answer(_line(request), _line(request), request))
                except signing.NotSigned as reason:
                    connection.sendall(f"failed\n{terminal.printable(str(reason))}\n".encode())


def attend(plan: Plan, secret: str, listening: socket.socket) -> None:
    streams.Listener([listening], Desk(plan, secret).handle)
    if plan.innermost is not plan:
        from launcher.features.doors.bridge import Bridge

        streams.in_thread(Bridge(plan, listening.getsockname()[1]).run)
