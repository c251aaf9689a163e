"""The routes. Each module that `names.RouteName` lists has a `ROUTE`, which is all that the planner knows of it."""

from collections.abc import Callable

from launcher import rules
from launcher.base.lean_typing import NamedTuple
from launcher.base.names import PROMISES, Promise, RouteName
from launcher.model import findings
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.model.plan import Plan


class Route(NamedTuple):
    costs: str
    set_up: Callable[[Launch], Plan]  # with what stands in this route's way among its findings
    shows: Callable[[Plan], set[Promise] | None]  # what the final plan keeps; None if commands are not held at all
    promptless: Callable[[Launch], RouteName]  # the route for a launch with no `!` prompt
    rules: "tuple[rules.Rule, ...]" = rules.RULES


def get(name: RouteName) -> Route:
    route: Route = __import__(f"launcher.routes.{name}", fromlist=["ROUTE"]).ROUTE
    return route


def judged(plan: Plan) -> Plan:
    """The only way from `unknown` to a better verdict: each promise is shown to be kept, or a finding names its gap."""
    route = get(plan.route)
    plan = plan.adding(*rules.apply(plan.launch, *route.rules))
    kept = route.shows(plan)
    unshown = tuple(part for part in PROMISES if kept is None or part not in (*kept, *findings.opened(plan.findings)))
    if not unshown:
        return plan._replace(proven=True)
    if any(finding.is_grave for finding in plan.findings):
        return plan
    message = f"Nothing shows that on the {plan.route} route commands cannot {findings.REACH[unshown[0]]}"
    return plan.adding(Finding("not-shown", "unknown", message, "Use another route.", key="route", opens=unshown))
