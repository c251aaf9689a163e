"""A folder's conversations. Under --bg only `--resume ID` goes on with one; --continue and the picker start a copy."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from launcher.base import files

TAIL_BYTES = 65536
NEWEST = 50
TITLES = ("customTitle", "aiTitle", "lastPrompt")


class Conversation(NamedTuple):
    id: str
    changed: float
    name: str  # as given by --name or /rename
    title: str

    def label(self) -> str:
        return f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(self.changed))}  {self.title[:70] or self.id}"


def is_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text) is not None


def pattern(cwd: str) -> str:
    """The transcripts of a folder, relative to the config directory. A long name is cut and gets a hash."""
    name = re.sub(r"[^A-Za-z0-9]", lambda char: "-" * (2 if ord(char[0]) > 0xFFFF else 1), cwd)
    return f"projects/{name if len(name) <= 200 else name[:200] + '*'}/*.jsonl"


def parse(transcripts: Iterable[tuple[str, float, bytes]]) -> list[Conversation]:
    """From each file's path, time and tail. Runs of -p and sessions in which nothing was said are left out."""
    found = []
    for path, changed, tail in transcripts:
        name = path.rpartition("/")[2].removesuffix(".jsonl")
        spoken = len(tail) >= TAIL_BYTES or b'"type":"assistant"' in tail or b"<bash-input>" in tail
        if is_id(name) and spoken and b'"entrypoint":"sdk-' not in tail:
            marks = [files.as_table(line) for line in tail.splitlines() if len(line) < 2048]
            titles = {key: str(mark[key]) for mark in marks for key in TITLES if mark.get(key)}
            title = next((titles[key] for key in TITLES if key in titles), "")
            found.append(Conversation(name, changed, titles.get("customTitle", ""), title))
    return sorted(found, key=lambda conversation: -conversation.changed)
