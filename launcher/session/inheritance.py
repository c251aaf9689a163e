"""A background session gets the supervisor's variables, not ours. The settings' `env` does arrive, so it carries them."""

import json
import os
import shlex
from collections.abc import Mapping

from launcher.case import Case
from launcher.claude import variables
from launcher.files import Table
from launcher.host import process
from launcher.session import jobs
from launcher.settings import REPOSITORY

WRAPPER_SECONDS = 3  # Claude Code's own limit


def carried(case: Case, settings: Table, env: Mapping[str, str], stale: list[str]) -> Table:
    """The settings with `env` in them. Settings cannot unset a variable, so the `stale` ones are made empty."""
    tables = [table for table, _ in case.settings.everywhere("env") if isinstance(table, dict)]
    settled = {name for table in tables for name in table}
    added = {
        name: value
        for name, value in {**dict.fromkeys(stale, ""), **env}.items()
        if name not in settled and jobs.is_inheritable(name)
    }
    return {**settings, "env": {**added, **settings["env"]}}


def _wrapper(case: Case) -> list[str]:
    in_settings = (
        value for value, layer in case.settings.everywhere(f"env.{variables.WRAPPER}") if layer.scope not in REPOSITORY
    )
    text = str(
        next(in_settings, None) or case.host.env.get(variables.WRAPPER) or case.settings.value("processWrapper") or ""
    )
    try:
        return [str(word) for word in json.loads(text)] if text.startswith("[") else shlex.split(text)
    except ValueError:
        return []  # Claude Code will say what is wrong with it


def _set_by_wrapper(case: Case, env: Mapping[str, str]) -> set[str] | None:
    """The variables that an organisation's process wrapper adds, changes or removes. None if it will not show them."""
    if not (wrapper := _wrapper(case)):
        return set()
    result = process.capture([*wrapper, "/usr/bin/env", "-0"], env, WRAPPER_SECONDS)
    if result.status != 0:
        return None
    after = dict(os.fsdecode(entry).partition("=")[::2] for entry in result.output.split(b"\0") if entry)
    return {name for name in {*env, *after} if env.get(name) != after.get(name)}


def for_this_machine(case: Case, settings: Table, env: Mapping[str, str]) -> tuple[Table, list[str]]:
    """The settings to write, and the variables that only a running supervisor has."""
    theirs = _set_by_wrapper(case, env)
    supervisors = {} if theirs is None else jobs.supervisor_environment(case.host.config_dir)
    untouched = theirs or set()
    stale = [name for name in supervisors if name not in env and name not in untouched]
    whole = carried(case, settings, {name: value for name, value in env.items() if name not in untouched}, stale)
    return whole, [name for name in stale if whole["env"].get(name) == "" and name not in settings["env"]]
