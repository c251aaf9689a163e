"""Tell at launch what stands in the way of a `serve` port: a program on the host, or another session."""

import errno
import os
import socket
from collections.abc import Iterator

from launcher.base import files, paths
from launcher.model.facts import Host
from launcher.state import session_records

FILE = "serve"  # in a session's folder


def _in_use(port: int) -> bool:
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            socket.create_server((address, port), family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False


def obstacles(host: Host, ports: list[int]) -> Iterator[str]:
    others = [
        each
        for each in session_records.load_all(host.folders.state)
        if each.folder != host.session and (each.running or each.keep)
    ]
    wanted = {port: other.cwd for other in others for port in files.peek(os.path.join(other.folder, FILE)).split()}
    for port in ports:
        if folder := wanted.get(str(port).encode()):
            where = paths.shorten(folder, host.home)
            yield f"port {port} is in use by another session too, in {where}; the browser gets the server that starts first"
        elif _in_use(port):
            yield f"port {port} is in use on the host; the browser gets a command's server only once that program lets it go"
