"""A background session gets the supervisor's variables, not ours. The settings' `env` does arrive, so it carries them."""

import json
import os
import shlex
from collections.abc import Mapping

from launcher.base import process
from launcher.base.files import Table
from launcher.claude import variables
from launcher.claude.settings import REPOSITORY
from launcher.host import jobs
from launcher.model.launch import Launch

WRAPPER_SECONDS = 3  # Claude Code's own limit


def carried(launch: Launch, settings: Table, env: Mapping[str, str], stale: list[str]) -> Table:
    """The settings with `env` in them. Settings cannot unset a variable, so the `stale` ones are made empty."""
    tables = [table for table, _ in launch.settings.everywhere("env") if isinstance(table, dict)]
    settled = {name for table in tables for name in table}
    given = {**dict.fromkeys(stale, ""), **env}
    added = {name: value for name, value in given.items() if name not in settled and variables.is_inheritable(name)}
    return {**settings, "env": {**added, **settings["env"]}}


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


def for_this_machine(launch: Launch, settings: Table, env: Mapping[str, str]) -> tuple[Table, list[str]]:
    """The settings to write, and the variables that only a running supervisor has."""
    theirs = _set_by_wrapper(launch, env)
    supervisors = {} if theirs is None else jobs.supervisor_environment(launch.host.config_dir)
    untouched = theirs or set()
    stale = [name for name in supervisors if name not in env and name not in untouched]
    whole = carried(launch, settings, {name: value for name, value in env.items() if name not in untouched}, stale)
    return whole, [name for name in stale if whole["env"].get(name) == "" and name not in settings["env"]]
