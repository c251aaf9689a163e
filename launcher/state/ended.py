"""The resume command that Claude Code prints names our --settings file, which goes with its session."""

import os

from launcher.base import files
from launcher.claude.arguments import ClaudeArgs
from launcher.state import ledger

KEPT = 200


def _profiles(state: str) -> files.Table:
    profiles: files.Table = (files.load_state(os.path.join(state, "ended.json"), profiles=dict) or {}).get(
        "profiles", {}
    )
    return profiles


def remember(state: str, record: ledger.Record) -> None:
    profiles = [*_profiles(state).items(), (os.path.basename(record.folder), record.profile)]
    files.save_state(os.path.join(state, "ended.json"), {"profiles": dict(profiles[-KEPT:])})


def resumed(state: str, profile: str | None, user_args: ClaudeArgs) -> tuple[str | None, ClaudeArgs]:
    """For such a command, the profile that the session had, and the arguments without that file."""
    folder = os.path.dirname(user_args.last("--settings") or "")
    if os.path.dirname(folder) != os.path.join(state, "sessions"):
        return profile, user_args
    record = ledger.load(folder)
    if record and record.route == "background":  # Claude Code restarts one with the same file
        return profile, user_args
    before = record.profile if record else _profiles(state).get(os.path.basename(folder))
    return profile or (str(before) if before else None), user_args.without("--settings")
