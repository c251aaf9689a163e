"""All of Claude Code in a guest that shares only the project. The work is in `launcher.vm`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from launcher.case import Case
from launcher.findings import Finding
from launcher.routes import Route, Setup

if TYPE_CHECKING:
    from launcher.plan import Plan

COSTS = (
    "the host's tools, hooks and MCP servers are not in the guest; it has its own login and history for each project; "
    "git hooks, git config and .claude/ are read-only"
)


def set_up(case: Case) -> Setup:
    return Setup({})  # the route inside the guest has the settings


def judge(case: Case) -> Iterator[Finding]:
    return iter(())  # see `vm.planning.plan_guest`


def start(plan: "Plan") -> int:
    from launcher.vm import session

    return session.run(plan)


ROUTE = Route("vm", COSTS, set_up, judge, start)
