"""The hosts that the sandbox refused, as a project's transcripts record them.

A command can print such a line itself, so these are suggestions and nothing more.
"""

import glob
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from launcher.base import files

NEWEST = 5  # sessions
TAIL_BYTES = 1 << 23
_DENIED = re.compile(rb"deny network-outbound ([a-zA-Z0-9][a-zA-Z0-9.-]{0,252}):(\d{1,5})\b")
_STAMP = re.compile(rb'"timestamp":"([\dT:.-]+)Z"')


def _transcripts(config_dir: str, pattern: str, since: float) -> list[str]:
    """Newest first, each followed by those of its subagents."""
    times = {}
    for path in glob.glob(os.path.join(glob.escape(config_dir), pattern)):
        with suppress(OSError):
            times[path] = os.path.getmtime(path)
    newest = sorted((path for path in times if times[path] >= since), key=times.__getitem__, reverse=True)[:NEWEST]
    return [each for path in newest for each in (path, *glob.glob(glob.escape(path[:-6]) + "/subagents/*.jsonl"))]


def _tail(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - TAIL_BYTES))
        return file.read()
    return b""


def named_in(transcripts: Iterable[bytes], since: float = 0) -> list[tuple[str, int]]:
    """Each host with its port, latest first."""
    stamp = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since)) + f".{int(since % 1 * 1000):03}").encode()
    lines = (line for text in transcripts for line in reversed(text.splitlines()) if b"sandbox_violations" in line)
    recent = (line for line in lines if not since or max(_STAMP.findall(line), default=b"") >= stamp)
    return list(
        dict.fromkeys((host.decode().lower(), int(port)) for line in recent for host, port in _DENIED.findall(line))
    )


def hosts(config_dir: str, pattern: str, since: float = 0) -> list[tuple[str, int]]:
    return named_in(map(_tail, _transcripts(config_dir, pattern, since)), since)


def loopback_names() -> set[str]:
    """The names that /etc/hosts gives the addresses of localhost."""
    rows = (line.partition("#")[0].lower().split() for line in os.fsdecode(files.peek("/etc/hosts")).splitlines())
    names = {name for row in rows if row[:1] in (["127.0.0.1"], ["::1"]) for name in row[1:]}
    return {name for name in names if re.fullmatch(r"[a-z0-9.-]+", name)}
