"""Strict settings and nothing more. They cover the agent's commands, and `!` only before 2.1.260."""

from collections.abc import Iterator

from launcher.case import Case
from launcher.claude import variables, versions
from launcher.findings import Finding, prompts
from launcher.routes import Route, Setup
from launcher.session.start import replace_launcher

NO_AGENT_VIEW = {"disableAgentView": True, "env": {variables.NO_AGENT_VIEW: "1"}}


def _covers_bang(case: Case) -> bool:
    version = case.host.claude.version
    return version is not None and version < versions.BANG_LEAVES_SANDBOX


def set_up(case: Case) -> Setup:
    return Setup(NO_AGENT_VIEW if case.kind == "session" and _covers_bang(case) and not case.call.detached else {})


def judge(case: Case) -> Iterator[Finding]:
    yield from prompts.scrub_forced(case)
    if case.kind != "session" or case.call.detached or case.host.claude.version is None:
        return
    if _covers_bang(case):
        yield from prompts.agent_view_open(case)
        return
    message = f"Since {versions.spell(versions.BANG_LEAVES_SANDBOX)}, `!` runs outside the sandbox on the direct route"
    file = case.config.profile.source_of("route").file
    fix = "Use another route." if case.config.profile.route == "direct" else "Mend what rules out the other routes."
    yield Finding("bang-unsandboxed", "uncontained", message, fix, file, "route")


ROUTE = Route("direct", "", set_up, judge, replace_launcher)
