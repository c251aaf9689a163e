"""What `route = "auto"` picks, and why."""

from collections.abc import Callable, Iterator

from launcher.case import Case
from launcher.claude import cli
from launcher.findings import Finding, exits

# What one route would find in a case, apart from what every route would.
Trial = Callable[[str], list[Finding]]


def named_mode(case: Case) -> tuple[str, str, str] | None:
    """A permission mode other than manual that the launch asks for: the mode, its file and its key."""
    for flag in ("--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"):
        if case.call.has(flag):
            return "bypassPermissions", "", flag
    if mode := case.call.last("--permission-mode"):
        return None if mode in cli.MANUAL_MODES else (mode, "", "--permission-mode")
    mode, layer = case.settings.winner("permissions.defaultMode")
    return (mode, layer.file, "permissions.defaultMode") if layer and mode not in cli.MANUAL_MODES else None


def _against_scrub(case: Case, trial: Trial) -> Iterator[str]:
    if mode := named_mode(case):
        yield f"scrub would turn {mode[0]} mode into manual"
    if case.call.has("--worktree"):
        yield "Claude Code cannot make a worktree under scrub"
    if case.host.project.uses_npm:
        yield "scrub would make the project's package.json read-only"
    if case.settings.value("sandbox.filesystem.allowManagedReadPathsOnly") is True:
        yield "managed settings would leave scrub's fence hiding the whole home folder"
    if any(finding.id == "fence-large" for finding in trial("scrub")):
        yield "scrub's write fence would be too large"


def _preferences(case: Case, trial: Trial) -> Iterator[tuple[str, str]]:
    """Routes that would contain `!`, best first."""
    allowed = case.config.policy.allowed_routes
    if case.host.sandbox.state == "ok":
        linux = case.host.platform == "linux" and "scrub" in allowed
        reason = next(_against_scrub(case, trial), None) if linux else None
        if linux and not reason and not exits(trial("scrub")):
            yield "scrub", "the usual route on Linux"
        if not exits(trial("background")):
            obstacle = next(iter(exits(trial("scrub"))), None) if linux and not reason else None
            yield (
                "background",
                reason or (f"scrub is ruled out: {obstacle.message}" if obstacle else "the usual route here"),
            )
        if linux and all(finding.severity == "partial" for finding in exits(trial("scrub"))):
            yield "scrub", "background sessions are unavailable"
    if (case.host.platform == "macos" and case.config.profile.vm) or set(allowed) <= {"vm"}:
        yield "vm", "a guest is configured, and no other route is available"
    yield "direct", "no other route is available"


def choose(case: Case, trial: Trial) -> tuple[str, str]:
    allowed = case.config.policy.allowed_routes
    fallback = (allowed[0], "the policy allows it") if allowed else ("direct", "the policy allows no route")
    return next((choice for choice in _preferences(case, trial) if choice[0] in allowed), fallback)
