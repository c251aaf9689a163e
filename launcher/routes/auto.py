"""Which route a launch takes, and why."""

from collections.abc import Callable, Iterator
from functools import cache

from launcher import routes
from launcher.base.names import RouteName
from launcher.model import environment, findings
from launcher.model.launch import Launch
from launcher.model.plan import Plan
from launcher.routes import common, fence, scrub

ON_THE_HOST: tuple[RouteName, ...] = ("scrub", "background")  # those that contain `!`
Obstacles = Callable[[RouteName], list[findings.Finding]]


def _against_scrub(launch: Launch) -> Iterator[str]:
    if mode := launch.named_mode:
        yield f"scrub would turn {mode[0]} mode into manual"
    if launch.args.has("--worktree"):
        yield "Claude Code cannot make a worktree under scrub"
    if names := environment.passed(launch):
        yield f"scrub may take {names[0]} away from commands"
    if work := scrub.in_the_way(launch):
        yield f"scrub would {work}"
    if launch.settings.value("sandbox.filesystem.allowManagedReadPathsOnly") is True:
        yield "managed settings would leave scrub's fence hiding the whole home folder"
    if fence.around(common.sandboxed(launch)).is_large:
        yield "scrub's write fence would be too large"


def _preferences(launch: Launch, obstacles: Obstacles) -> Iterator[tuple[RouteName, str]]:
    """Routes that would contain `!`, best first."""
    allowed = launch.config.policy.allowed_routes
    if launch.host.sandbox.state == "ok":
        linux = launch.host.platform == "linux" and "scrub" in allowed
        reason = next(_against_scrub(launch), None) if linux else "the usual route here"
        if not reason and not obstacles("scrub"):
            yield "scrub", "the usual route on Linux"
        if not obstacles("background"):
            yield "background", reason or f"scrub is ruled out: {obstacles('scrub')[0].message}"
        if linux and not any(finding.is_grave for finding in obstacles("scrub")):
            yield "scrub", "background sessions are unavailable"
    if (launch.host.platform == "macos" and launch.config.profile.vm) or set(allowed) <= {"vm"}:
        yield "vm", "a guest is configured, and no other route is available"
    yield "direct", "no other route is available"


def _choose(launch: Launch, obstacles: Obstacles) -> tuple[RouteName, str]:
    profile, allowed = launch.config.profile, launch.config.policy.allowed_routes
    if profile.route != "auto":
        return profile.route, f"the profile {profile.name} names it"
    fallback: tuple[RouteName, str] = (
        (allowed[0], "the policy allows it") if allowed else ("direct", "the policy allows no route")
    )
    return next((choice for choice in _preferences(launch, obstacles) if choice[0] in allowed), fallback)


def plan(launch: Launch) -> Plan:
    set_up = cache(lambda name: routes.get(name).set_up(launch))
    chosen, why = _choose(launch, lambda name: findings.gaps(set_up(name).findings))
    if launch.args.detached and chosen != "vm":
        chosen, why = "background", "--bg asks for it"
    name = chosen if launch.kind == "session" else routes.get(chosen).promptless(launch)
    if launch.kind == "print" and name == "direct":
        why = "there is no `!` prompt, so the strict settings are enough"
    judged = routes.judged(set_up(name))
    if (
        launch.kind == "session"
        and name == "direct" != launch.config.profile.route
        and judged.verdict not in ("contained", "partial")
    ):
        # Say first what stands in the way of the route that would have been taken.
        first = (finding for finding in judged.findings if finding not in set_up(name).findings)
        judged = judged._replace(findings=findings.ordered((*first, *set_up("background").findings, *judged.findings)))
    return judged._replace(chosen=chosen, why="; ".join(filter(None, (why, judged.why))))
