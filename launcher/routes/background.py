"""A background session, in which strict settings cover `!`, with this terminal attached to it."""

from collections.abc import Iterator

from launcher.case import Case
from launcher.claude import variables
from launcher.findings import Finding, prompts
from launcher.findings.loosening import removal
from launcher.lean_typing import TYPE_CHECKING
from launcher.routes import Route, Setup

if TYPE_CHECKING:
    from launcher.plan import Plan

COSTS = "the start is slower; ← leaves the session, as /exit does; --session-id is ignored"


def set_up(case: Case) -> Setup:
    if case.call.detached:
        return Setup({})
    # By default a background session moves its edits to a worktree, and commits and pushes them.
    return Setup({"worktree": {"bgIsolation": "none"}}, flags=("--bg",))


def judge(case: Case) -> Iterator[Finding]:
    yield from prompts.scrub_forced(case)
    disabled, layer = case.settings.winner("disableAgentView")
    key = "disableAgentView"
    if disabled is not True:
        disabled, layer = case.is_on(variables.NO_AGENT_VIEW), case.variable(variables.NO_AGENT_VIEW)[1]
        key = f"env.{variables.NO_AGENT_VIEW}"
    if disabled:
        fix = removal(layer, otherwise="use the vm route")
        yield Finding("background-disabled", "uncontained", "Background sessions are turned off", fix).at(layer, key)


def start(plan: "Plan") -> int:
    from launcher.session import local

    return local.start_background(plan)


ROUTE = Route("background", COSTS, set_up, judge, start)
