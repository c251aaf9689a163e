"""Clean up after sessions that have ended, however they ended."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from launcher.base import files, process
from launcher.host import jobs
from launcher.model.launch import SETTINGS
from launcher.run import detached, traces
from launcher.state import ledger
from launcher.state.ledger import Record

GRACE_SECONDS = 7 * 86400  # a folder with a damaged record may still serve a session

_watchers: list[int] = []


def remove_folder(folder: str) -> None:
    """The record goes last, so that a kill half-way leaves the next launch something to go by."""
    with suppress(OSError):
        for name in sorted(files.names(folder), key=lambda name: name == ledger.RECORD):
            if os.path.isdir(path := os.path.join(folder, name)):
                from shutil import rmtree

                rmtree(path)
            else:
                os.unlink(path)
        os.rmdir(folder)


def _jobs(record: Record) -> list[jobs.Job]:
    if record.route != "background":
        return []
    return jobs.using(jobs.read_all(record.config_dir), os.path.join(record.folder, SETTINGS))


def _end(record: Record) -> None:
    """End what a launcher that was killed left running."""
    if record.scratch:
        from launcher.run import scratch

        scratch.end(record)
    elif record.guest and not record.keep:
        from launcher.engines import ending

        ending.end(record)
    for job in [] if record.keep else _jobs(record):
        if record.job in ("", job.id):
            env = {**process.own_environment(), **jobs.config_env(record.config_dir)}
            process.capture([record.claude, "rm", job.id], env)
            # `rm` only stops a session whose worktree holds work. The user may go back to it, so it is not ended again.
            if any(left.worktree and not left.unfinished for left in _jobs(record)):
                with suppress(OSError):
                    record._replace(keep=True).save()


def remove_traces(record: Record, live: list[Record]) -> None:
    from launcher.run import excludes

    excludes.Lines(record).write([])
    for exclude, blocks in record.excludes.items():
        if not any(exclude in other.excludes for other in live):
            excludes.remove_scrubs(exclude, blocks)
    traces.remove_placeholders(set(record.claims) - {path for other in live for path in other.claims})


def finish(record: Record) -> None:
    """Clean up after a session of this process, which lives on."""
    state = os.path.dirname(os.path.dirname(record.folder))
    with ledger.locked(state):
        remove_traces(record, [other for other in ledger.records(state) if other.folder != record.folder])
        remove_folder(record.folder)


def _lives(record: Record) -> bool:
    # Asking a guest is slow, so a session that was kept in one counts until `sbx ps` finds it gone, or it is old.
    kept_in_guest = bool(record.guest) and record.keep and not _is_old(record.folder)
    return record.running or kept_in_guest or bool(_jobs(record))


def tidy(state: str) -> None:
    if not ledger.folders(state):
        return
    for record in ledger.records(state):
        if not record.running:
            _end(record)
    with suppress(OSError), ledger.locked(state):
        everything = {folder: ledger.load(folder) for folder in ledger.folders(state)}
        live = [record for record in everything.values() if record and _lives(record)]
        for folder, found in everything.items():
            with suppress(OSError):
                if found and found not in live:
                    remove_traces(found, live)
                    remove_folder(folder)
                elif not found and (SETTINGS not in files.names(folder) or _is_old(folder)):
                    remove_folder(folder)


def _is_old(folder: str) -> bool:
    return time.time() - os.path.getmtime(folder) > GRACE_SECONDS


def _attend(state: str, pid: int, ticks: Iterator[None]) -> None:
    """While that process lives, hold its session, and keep its placeholders from the host's git."""
    from launcher.run import excludes

    own = [record for record in ledger.records(state) if record.pid == pid and record.running]
    hidden = [excludes.Lines(record) for record in own if record.claims]
    with ExitStack() as stack:
        for record in own:
            with suppress(OSError):
                stack.callback(os.close, record.hold())
        for _ in ticks:
            for lines in hidden:
                if (names := lines.outdated()) is not None:
                    with suppress(OSError), ledger.locked(state):
                        lines.write(names)
    for lines in hidden:  # nothing would keep them current for a session that runs on
        with suppress(OSError), ledger.locked(state):
            lines.write([])


def _watcher(state: str, unsaved: Record | None = None) -> Callable[[Iterator[None]], None]:
    pid = os.getpid()

    def work(ticks: Iterator[None]) -> None:
        _attend(state, pid, ticks)
        tidy(state)
        if unsaved:
            remove_traces(unsaved, ledger.records(state))

    return work


def watch(state: str, unsaved: Record | None = None) -> None:
    """Leave a detached process that tidies when this one, or the program that replaces it, has ended.

    `unsaved` is a record that the state folder could not take.
    """
    if not _watchers:
        detached.leave(_watcher(state, unsaved))


@contextmanager
def watching(state: str) -> Iterator[None]:
    """One watcher for this process and those it forks, which is dismissed if we live to tidy up ourselves."""
    _watchers.append(child := detached.fork(_watcher(state)))
    try:
        yield
    finally:
        os.kill(_watchers.pop(), 9)
        os.waitpid(child, 0)
