"""Background sessions on this machine."""

import glob
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from launcher.base import process
from launcher.base.errors import Refused, Unavailable
from launcher.claude import versions
from launcher.host import global_state, jobs
from launcher.model import findings
from launcher.model.plan import Plan
from launcher.run import background_client, conversations, running, service, session
from launcher.run.attach import attach, ending_on_signals
from launcher.state import seen
from launcher.state.session_records import Record

START_SECONDS = 120  # it may be reading a slow pipe


class ThisMachine(background_client.Place):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._host, self._env = plan, plan.launch.host, plan.environment

    def capture(self, args: Sequence[str], feed: bytes | None = b"") -> process.Result:
        return process.capture([self._host.claude.path, *args], self._env, START_SECONDS if feed is None else 30, feed)

    def interact(self, args: Sequence[str]) -> int:
        return subprocess.call([self._host.claude.path, *args], env=self._env)

    def attach(self, job: str) -> int:
        status, self.slipped = attach([self._host.claude.path, "attach", job], self._env, quiet=True)
        return status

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
        return all(finding.message in accepted for finding in findings.gaps(running.judge_job(self._plan.launch, job)))


def _confirm_trust(plan: Plan) -> None:
    """Older releases start a background session, and the project's hooks, without asking about the folder."""
    host = plan.launch.host
    subject = ["folder", host.project.root]
    asks_itself = (host.claude.version or ()) >= versions.BACKGROUND_ASKS_FOR_TRUST
    if asks_itself or global_state.is_trusted(global_state.read(host), host.project) or seen.has(host, subject):
        return
    from launcher.base import dialogs

    question = [f"Do you trust {host.project.root}?", "Claude Code will run its hooks and can read and edit its files."]
    if not dialogs.confirm(question):
        raise Refused("the folder was not trusted")
    seen.mark(host, subject)


def register(plan: Plan) -> Record:
    try:
        record = session.write(plan)
    except OSError as error:
        state = plan.launch.host.folders.state
        raise Unavailable(f"a background session needs to write in {state}: {error.strerror}") from error
    service.start(plan, record)
    return record


def run(plan: Plan) -> int:
    if plan.start == "join":
        with ending_on_signals():
            return attach(plan.argv, plan.environment)[0]
    _confirm_trust(plan)
    return background_client.run(plan, ThisMachine(plan), register(plan))
