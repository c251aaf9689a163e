"""What Claude Code's supervisor would hand to a background session in place of our variables."""

import json
import os
import shlex
from collections.abc import Mapping

from launcher.base import process
from launcher.claude import variables
from launcher.claude.settings import REPOSITORY
from launcher.host import jobs
from launcher.model.facts import Supervisor
from launcher.model.launch import Launch

WRAPPER_SECONDS = 3  # Claude Code's own limit


def _wrapper(launch: Launch) -> list[str]:
    text = launch.written(variables.WRAPPER, *REPOSITORY) or str(launch.settings.value("processWrapper") or "")
    try:
        return [str(word) for word in json.loads(text)] if text.startswith("[") else shlex.split(text)
    except ValueError:
        return []  # Claude Code will say what is wrong with it


def _set_by_wrapper(launch: Launch, env: Mapping[str, str]) -> set[str] | None:
    """The variables that an organisation's process wrapper adds, changes or removes. None if it will not show them."""
    if not (wrapper := _wrapper(launch)):
        return set()
    result = process.capture([*wrapper, "/usr/bin/env", "-0"], env, WRAPPER_SECONDS)
    if result.status != 0:
        return None
    after = dict(os.fsdecode(entry).partition("=")[::2] for entry in result.output.split(b"\0") if entry)
    return {name for name in {*env, *after} if env.get(name) != after.get(name)}


def facts(launch: Launch, env: Mapping[str, str]) -> Supervisor:
    theirs = _set_by_wrapper(launch, env)
    if theirs is None:
        return Supervisor()
    return Supervisor(tuple(jobs.supervisor_environment(launch.host.config_dir)), tuple(sorted(theirs)))
