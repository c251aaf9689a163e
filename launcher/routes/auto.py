"""Which route a launch takes, and why."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from launcher.base.names import RouteName
from launcher.model import environment, findings
from launcher.model.launch import Launch
from launcher.model.plan import Plan
from launcher.routes import background, common, direct, scrub

ON_THE_HOST = {route.name: route for route in (scrub.ROUTE, background.ROUTE, direct.ROUTE)}
SetUp = Callable[[RouteName], Plan]


def _against_scrub(launch: Launch, set_up: SetUp) -> Iterator[str]:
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
    if any(finding.id == "fence-large" for finding in set_up("scrub").findings):
        yield "scrub's write fence would be too large"
    for gap in findings.gaps(set_up("scrub").findings):
        yield f"scrub is ruled out: {gap.message}"


def _preferences(launch: Launch, set_up: SetUp) -> Iterator[tuple[RouteName, str]]:
    """Routes that would contain `!`, best first."""
    allowed = launch.config.policy.allowed_routes
    if launch.host.sandbox.state == "ok":
        may_scrub = launch.host.platform == "linux" and "scrub" in allowed
        reason = next(_against_scrub(launch, set_up), "") if may_scrub else "the usual route here"
        if not reason:
            yield "scrub", "the usual route on Linux"
        if not findings.gaps(set_up("background").findings):
            yield "background", reason
        if may_scrub and not any(finding.is_grave for finding in set_up("scrub").findings):
            yield "scrub", "background sessions are unavailable"
    if (launch.host.platform == "macos" and launch.config.profile.vm) or set(allowed) <= {"vm"}:
        yield "vm", "a guest is configured, and no other route is available"
    yield "direct", "no other route is available"


def _choose(launch: Launch, set_up: SetUp) -> tuple[RouteName, str]:
    profile, allowed = launch.config.profile, launch.config.policy.allowed_routes
    if profile.route != "auto":
        return profile.route, f"the profile {profile.name} names it"
    for route, why in _preferences(launch, set_up):
        if route in allowed:
            return route, why
    return (allowed[0], "the policy allows it") if allowed else ("direct", "the policy allows no route")


def _with_obstacles_first(judged: Plan, set_up: SetUp) -> Plan:
    """For a launch that fell to `direct`: say first what stands in the way of the route that it would have taken."""
    first = (finding for finding in judged.findings if finding not in set_up("direct").findings)
    return judged._replace(findings=findings.ordered((*first, *set_up("background").findings, *judged.findings)))


def plan(launch: Launch, routes: Mapping[RouteName, common.Route]) -> Plan:
    set_up: SetUp = cache(lambda name: routes[name].set_up(launch))
    chosen, why = _choose(launch, set_up)
    if launch.args.detached and chosen != "vm":
        chosen, why = "background", "--bg asks for it"
    name = chosen
    if launch.kind != "session" and chosen != "vm":
        name = "scrub" if chosen == "scrub" and scrub.is_forced(launch) else "direct"
    if launch.kind == "print" and name == "direct":
        why = "there is no `!` prompt, so the strict settings are enough"
    judged = common.judged(common.with_exit_hook(set_up(name)), routes[name])
    fell_through = name == "direct" and launch.config.profile.route != "direct"
    if launch.kind == "session" and fell_through and judged.verdict not in ("contained", "partial"):
        judged = _with_obstacles_first(judged, set_up)
    return judged._replace(chosen=chosen, why="; ".join(filter(None, (why, judged.why))))
