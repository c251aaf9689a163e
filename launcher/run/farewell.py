"""What is said after a session in which the sandbox refused a host, or an enclosed helper failed."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from launcher.base import files, terminal
from launcher.base.files import Table
from launcher.model.facts import Host
from launcher.run import detached

SHOWN = 3
PICKER = "`sbx-claude sbx allow` offers them"
BY_NAME = "`sbx-claude sbx allow domain HOST` allows one"


def say(refused: Sequence[tuple[str, int]], door: str = PICKER) -> None:
    if names := list(dict.fromkeys(name for name, _ in refused)):
        more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
        terminal.say(f"these hosts were blocked: {', '.join(names[:SHOWN])}{more}; {door}")


def say_since(host: Host, began: float) -> None:
    from launcher.enclosure.main import FAILED
    from launcher.host import blocked
    from launcher.run import conversations

    say(blocked.hosts(host.config_dir, conversations.pattern(host.project.cwd), began))
    failed = os.fsdecode(files.peek(os.path.join(host.session, FAILED))).splitlines()
    for name in [*dict.fromkeys(failed)][:SHOWN]:  # Claude Code shows nothing of a status line's or a server's errors
        terminal.say(f"{name} failed with the limits of `!`; `sbx-claude sbx allow helper {name}` lets it out")


def _attend(host: Host, pipe: str, began: float, ticks: Iterator[None]) -> None:
    import threading

    first = threading.Lock()

    def once() -> None:
        if first.acquire(blocking=False):
            say_since(host, began)

    def at_the_hook() -> None:
        with suppress(OSError), open(pipe, "wb"):
            once()

    threading.Thread(target=at_the_hook, daemon=True).start()
    detached.wait(ticks)
    once()  # Claude Code was killed, or runs no hooks


def arrange(host: Host) -> Table:
    """For a launcher that becomes Claude Code. Returns the settings of a hook that only waits while the line is said.

    Without the hook, the line would come after the shell's next prompt. A hook itself has no terminal to write to.
    """
    pipe, began = os.path.join(host.session, "farewell"), time.time()
    os.mkfifo(pipe, 0o600)
    detached.leave(lambda ticks: _attend(host, pipe, began, ticks), keep=2)
    hook = {"type": "command", "command": "/bin/cat", "args": [pipe]}
    return {"hooks": {"SessionEnd": [{"matcher": "prompt_input_exit|logout|other", "hooks": [hook]}]}}
