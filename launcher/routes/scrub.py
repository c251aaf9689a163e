"""The scrub variable, which sandboxes `!` on Linux, with the write fence and agent view closed."""

from collections.abc import Iterator

from launcher.case import Case
from launcher.claude import variables
from launcher.findings import Finding, prompts
from launcher.findings.loosening import removal
from launcher.routes import Route, Setup
from launcher.routes.fence import COMFORTABLE, Fence, around
from launcher.session.start import replace_launcher

COSTS = (
    "permission mode is manual; package.json, lock files, .env*, scripts/ and .github/ are read-only; "
    "agent view and --worktree are off; empty placeholder files exist until the session ends"
)


def _fence_findings(case: Case, fence: Fence) -> Iterator[Finding]:
    fix = "Use the background route."
    for folder in fence.gaps:
        message = f"The write fence cannot close {case.short(folder)}: commands can create files directly in it"
        yield Finding("fence-gap", "partial", message, fix, opens=("files",))
    if fence.size > COMFORTABLE:
        hidden = f", and {fence.left_hidden} of them stay hidden" if fence.left_hidden else ""
        message = f"The write fence has {fence.size} entries, which slows every command{hidden}"
        yield Finding("fence-large", "note", message, fix)


def set_up(case: Case) -> Setup:
    settings = {"disableAgentView": True, "env": {variables.SCRUB: "1", variables.NO_AGENT_VIEW: "1"}}
    if case.host.platform != "linux":
        return Setup(settings)
    fence = around(case)
    filesystem = {"denyWrite": fence.deny_write, "denyRead": fence.deny_read, "allowRead": fence.allow_read}
    return Setup(
        {**settings, "sandbox": {"filesystem": filesystem}}, tuple(_fence_findings(case, fence)), tuple(fence.links)
    )


def judge(case: Case) -> Iterator[Finding]:
    if case.host.platform != "linux":
        message, fix = "The scrub variable does not cover `!` on macOS", "Use the background or vm route."
        yield Finding(
            "scrub-unsupported", "uncontained", message, fix, case.config.profile.source_of("route").file, "route"
        )
    elif not case.scrubbed:
        layer = case.variable(variables.SCRUB)[1]
        message = "The scrub variable is turned off, so `!` runs outside the sandbox"
        fix = removal(layer, otherwise="use the background route")
        yield Finding("scrub-disabled", "uncontained", message, fix).at(layer, f"env.{variables.SCRUB}")
    if case.kind == "session":
        yield from prompts.agent_view_open(case)


ROUTE = Route("scrub", COSTS, set_up, judge, replace_launcher)
