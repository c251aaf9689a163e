"""What is said after a session in which the sandbox refused a host, or an enclosed helper failed."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from launcher.base import files, terminal
from launcher.features.helpers.enclosure.main import FAILED
from launcher.host import blocked
from launcher.model.facts import Host
from launcher.model.launch import EXIT_PIPE
from launcher.model.plan import Plan
from launcher.run import conversations

SHOWN = 3
PICKER = "`sbx-claude sbx allow` offers them"
BY_NAME = "`sbx-claude sbx allow domain HOST` allows one"


def say(refused: Sequence[tuple[str, int]], door: str = PICKER) -> None:
    if names := list(dict.fromkeys(name for name, _ in refused)):
        more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
        terminal.say(f"these hosts were blocked: {', '.join(names[:SHOWN])}{more}; {door}")


def say_since(host: Host, began: float) -> None:
    say(blocked.hosts(host.config_dir, conversations.pattern(host.project.cwd), began))
    failed = os.fsdecode(files.peek(os.path.join(host.session, FAILED))).splitlines()
    for name in [*dict.fromkeys(failed)][:SHOWN]:  # Claude Code shows nothing of a status line's or a server's errors
        terminal.say(f"{name} failed with the limits of `!`; `sbx-claude sbx allow helper {name}` lets it out")


def await_hook(plan: Plan) -> Callable[[], None]:
    """In the session's process. Returns what says the line if Claude Code was killed, or runs no hooks."""
    host, began, first = plan.launch.host, time.time(), threading.Lock()

    def once() -> None:
        if plan.says_exit_line and first.acquire(blocking=False):
            say_since(host, began)

    def at_the_hook() -> None:
        with suppress(OSError), open(os.path.join(host.session, EXIT_PIPE), "wb"):
            once()

    if plan.says_exit_line:
        threading.Thread(target=at_the_hook, daemon=True).start()
    return once
