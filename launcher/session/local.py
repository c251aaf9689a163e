"""Background sessions on this machine."""

import glob
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from launcher import findings, seen
from launcher.claude import versions
from launcher.errors import Refused, Unavailable
from launcher.host import global_state, process
from launcher.plan import Plan
from launcher.session import conversations, foreground, inheritance, jobs, running, start
from launcher.session.attach import attach, ending_on_signals

START_SECONDS = 120  # it may be reading a slow pipe


class ThisMachine(foreground.Place):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._host, self._env = plan, plan.case.host, start.environment(plan)

    def capture(self, args: Sequence[str], feed: bytes | None = b"") -> process.Result:
        return process.capture([self._host.claude.path, *args], self._env, START_SECONDS if feed is None else 30, feed)

    def interact(self, args: Sequence[str]) -> int:
        return subprocess.call([self._host.claude.path, *args], env=self._env)

    def attach(self, job: str) -> int:
        return attach([self._host.claude.path, "attach", job], self._env, quiet=True)

    def tails(self, pattern: str) -> list[tuple[str, float, bytes]]:
        times, found = {}, []
        for path in glob.glob(os.path.join(glob.escape(self._host.config_dir), pattern)):
            with suppress(OSError):
                times[path] = os.path.getmtime(path)
        for path in sorted(times, key=times.__getitem__, reverse=True)[: conversations.NEWEST]:
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(0, os.path.getsize(path) - conversations.TAIL_BYTES))
                found.append((path, times[path], file.read()))
        return found

    def may_join(self, job: jobs.Job) -> bool:
        accepted = {finding.message for finding in self._plan.findings}
        return all(finding.message in accepted for finding in findings.exits(running.judge_job(self._plan.case, job)))


def _confirm_trust(plan: Plan) -> None:
    """Older releases start a background session, and the project's hooks, without asking about the folder."""
    host = plan.case.host
    subject = ["folder", host.project.root]
    asks_itself = (host.claude.version or ()) >= versions.BACKGROUND_ASKS_FOR_TRUST
    if asks_itself or global_state.is_trusted(global_state.read(host), host.project) or seen.has(host, subject):
        return
    from launcher import dialogs

    question = [f"Do you trust {host.project.root}?", "Claude Code will run its hooks and can read and edit its files."]
    if not dialogs.confirm(question):
        raise Refused("the folder was not trusted")
    seen.mark(host, subject)


def start_background(plan: Plan) -> int:
    if plan.case.kind == "attach":
        return _attach_only(plan)
    detached = plan.case.call.detached
    if not detached and not os.isatty(1):
        # Claude Code then behaves as under -p: no `!` prompt, and nothing to attach.
        start.replace_launcher(plan._replace(setup=plan.setup._replace(flags=())))
    if not detached:
        _confirm_trust(plan)
    settings, stale = inheritance.for_this_machine(plan.case, plan.settings, start.environment(plan))
    try:
        record = start.register(plan, settings, stale, keep=detached)
    except OSError as error:
        raise Unavailable(
            f"a background session needs to write in {plan.case.host.folders.state}: {error.strerror}"
        ) from error
    if detached:
        process.become(plan.argv, start.environment(plan))
    return foreground.run(plan, ThisMachine(plan), record)


def _attach_only(plan: Plan) -> int:
    if not (os.isatty(0) and os.isatty(1)):
        start.replace_launcher(plan)
    with ending_on_signals():
        return attach(plan.argv, start.environment(plan))
