"""Between the plan and the start: stay silent, warn, or refuse."""

from collections.abc import Iterator

from launcher import findings, plan, seen, terminal
from launcher.arguments import Call
from launcher.findings import Finding
from launcher.plan import Plan

SHOWN = 6
HEADLINES = {
    "partial": "is only partly contained",
    "unknown": "may not be contained",
    "uncontained": "is not contained",
}


def unexcused(made: Plan) -> list[Finding]:
    """The exits that need a decision. One that the profile declares does not, unless a refusing policy distrusts it."""
    needs_root = made.case.config.policy.on_uncontained == "refuse"
    return [
        finding
        for finding in findings.exits(made.findings)
        if not (finding.severity == "partial" and finding.declared and (finding.by_root or not needs_root))
    ]


def action(made: Plan) -> str:
    """What a launch does: start, warn or refuse."""
    if made.refusal or (unexcused(made) and made.case.config.profile.on_uncontained == "refuse"):
        return "refuse"
    return "warn" if unexcused(made) else "start"


def headline(made: Plan) -> str:
    subject = "The agent's sandbox" if made.case.kind == "print" else "`!`"
    return f"{subject} {HEADLINES[made.verdict]} ({made.verdict})"


def summary(made: Plan) -> str:
    """The warning on one line."""
    first, *others = unexcused(made)
    where = f" [{made.case.short(first.source)}]" if first.source else ""
    more = f" And {len(others)} more: see `sbx-claude sbx explain`." if others else ""
    return f"{headline(made)}: {first.message}{where}. {first.fix}{more}"


def describe(made: Plan, listed: list[Finding]) -> Iterator[str]:
    for finding in listed:
        yield f"  {finding.severity}: {finding.message}"
        if finding.source:
            yield f"    in:  {made.case.short(finding.source)}"
        yield f"    fix: {finding.fix}"


def _question(made: Plan) -> object:
    """What a remembered answer is the answer to."""
    exits = [[finding.id, finding.message, finding.source] for finding in findings.exits(made.findings)]
    return [made.case.host.project.root, made.route, sorted(exits)]


def alternative(made: Plan, users: Call) -> Plan | None:
    """The same launch on a route that would contain it."""
    case = made.case
    for route in ("scrub", "background") if case.kind == "session" and not case.call.detached else ():
        if route != made.route:
            profile = case.config.profile._replace(route=route)
            other = plan.make(case.host, case.config._replace(profile=profile), users)
            if other.verdict == "contained" and not other.refusal:
                return other
    return None


def decide(made: Plan, users: Call) -> tuple[str, Plan]:
    """The answer, as the launch log has it, and the plan that it is for."""
    if (step := action(made)) != "warn":
        return "none" if step == "start" else "refused", made
    open_exits, rememberable = unexcused(made), made.verdict == "partial"
    if rememberable and seen.has(made.case.host, _question(made)):
        return "remembered", made
    if not terminal.descriptors(piped_input=made.case.kind != "print"):
        terminal.say(summary(made))
        return "warned", made

    from launcher import dialogs

    lines = [
        headline(made),
        "It could: " + "; ".join(findings.REACH[part] for part in findings.opened(open_exits)) + ".",
    ]
    lines += describe(made, open_exits[:SHOWN])
    if len(open_exits) > SHOWN:
        lines.append(f"  and {len(open_exits) - SHOWN} more: see `sbx-claude sbx explain`")
    options = {"y": "start anyway"}
    if rememberable:
        options["a"] = "start, and do not ask again until these findings change"
    if other := alternative(made, users):
        where = ", without a guest" if made.route == "vm" else ""
        options["r"] = f"take the {other.route} route instead{where}, which contains it"
    answer = dialogs.ask([*lines, "Start?"], {**options, "n": "do not start"}, enter="n", escape="n")
    if answer == "a":
        seen.mark(made.case.host, _question(made))
    if answer == "r" and other:
        return "rerouted", other
    return {"y": "yes", "a": "always"}.get(answer, "declined"), made


def refusal(made: Plan) -> str:
    policy = made.case.config.policy
    by = policy.file if policy.on_uncontained == "refuse" else f"the profile {made.case.config.profile.name}"
    reason = f"refused: {made.refusal}." if made.refusal else f"refused by {by}: {summary(made)}"
    return f"{reason} {policy.help}".rstrip()
