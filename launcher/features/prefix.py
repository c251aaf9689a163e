"""The session's shell prefix: the script through which Claude Code starts each command and each helper."""

from collections.abc import Iterator
from shlex import quote

from launcher.base import paths
from launcher.base.names import PROMISES
from launcher.claude import variables
from launcher.model.access import Access, Entry
from launcher.model.feature import Feature
from launcher.model.findings import Finding, removal
from launcher.model.launch import Launch
from launcher.model.plan import Plan

# In a session's folder. The prefix hands each helper to HELPER, where there is one, as its one argument.
PREFIX, HELPER = "prefix", "helper"
SCRIPT = """#!/bin/sh
case $1 in *' && pwd -P >| '*)
    if [ -z "${{CLAUDE_PROJECT_DIR+set}}" ] || [ ! -e {helper} ]; then exec {runs} "$1"; fi ;;
esac
[ ! -e {helper} ] || exec {helper} "$1"
exec {runs} "$1"
"""


def path(launch: Launch) -> str:
    return f"{launch.host.session}/{PREFIX}"


def users_own(launch: Launch) -> str:
    """As a line of shell: a program, and any flags from the last ` -`. Not that of an outer session of ours."""
    own = launch.config.profile.env.get(variables.PREFIX) or launch.written(variables.PREFIX)
    if not own or paths.within(own, launch.host.folders.state) or not own.isprintable():
        return ""
    program, dash, flags = own.rpartition(" -") if " -" in own else (own, "", "")
    return quote(program) + dash + flags


def obstacle(launch: Launch) -> str:
    """Why the launch can have no prefix."""
    if launch.host.is_guest:
        return "a guest has no prefix"
    if " -" in launch.host.session:
        return "Claude Code would misread the ` -` in the state folder's path"
    return ""


def is_in_force(launch: Launch) -> bool:
    return launch.variable(variables.PREFIX)[0] == path(launch)


def _access(launch: Launch) -> Access:
    script = Entry(launch.host.disk.real(path(launch)), "commands start through it")
    return Access() if obstacle(launch) else Access(shown=(script,))


def _configure(launch: Launch) -> Launch:
    return launch if obstacle(launch) else launch.adding({"env": {variables.PREFIX: path(launch)}})


def prefix_taken(launch: Launch) -> Iterator[Finding]:
    layer = launch.variable(variables.PREFIX)[1]
    encloses = launch.config.profile.helpers.get("enclose") != "none" and launch.host.can_enclose
    if layer and layer.scope in ("server", "managed", "parent", "policy") and encloses and not obstacle(launch):
        message = "This shell prefix outranks ours, so no hook or MCP server is enclosed"
        fix = removal(layer, otherwise="set it in the team's profile, where it runs behind ours")
        yield Finding("prefix-taken", "partial", message, fix, layer.file, f"env.{variables.PREFIX}", PROMISES)


def _files(plan: Plan) -> dict[str, str]:
    launch = plan.innermost.launch
    runs, helper = users_own(launch) or '"${SHELL:-/bin/bash}" -c', quote(f"{launch.host.session}/{HELPER}")
    return {PREFIX: SCRIPT.format(runs=runs, helper=helper)} if is_in_force(launch) else {}


FEATURE = Feature(access=_access, configure=_configure, rules=(prefix_taken,), files=_files)
