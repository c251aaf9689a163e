"""`sbx explain`: the plan, at a glance or as JSON."""

import shlex
from argparse import Namespace
from collections.abc import Iterator

from launcher import arguments, findings, gate, launch, routes, terminal
from launcher.case import grants
from launcher.claude import schema, versions
from launcher.commands import Parser, print_json
from launcher.config.keys import PLATFORMS
from launcher.files import Table
from launcher.host import gather
from launcher.masking import masked
from launcher.plan import Plan


def configure(parser: Parser) -> None:
    parser.add_json()
    parser.add_profile()
    parser.add_argument("--platform", choices=PLATFORMS, help="as if on that platform, with a sandbox that starts")
    parser.add_argument("args", nargs="*", metavar="-- ARGUMENT", help="arguments for Claude Code")


def as_json(plan: Plan) -> Table:
    case = plan.case
    return {
        "profile": case.config.profile.name,
        "route": plan.route,
        "why": plan.why,
        "verdict": plan.verdict,
        "basis": "measured" if plan.measured else "rules",
        "measured_at": plan.measured or None,
        "action": gate.action(plan),
        "refusal": plan.refusal or None,
        "platform": case.host.platform,
        "version": versions.spell(case.host.claude.version),
        "reach": {part: part in findings.opened(plan.findings) for part in findings.REACH},
        "findings": [masked(finding.as_json()) | {"source": finding.as_json()["source"]} for finding in plan.findings],
        "argv": masked(plan.argv),
        "env": masked(plan.env),
        "settings": masked(plan.settings),
    }


def _reach(plan: Plan) -> Iterator[str]:
    case, opened = (plan.inner or plan).case, findings.opened(plan.findings)
    yield "The agent's commands" if case.kind == "print" else "Commands at `!`"
    if plan.verdict in ("contained", "partial"):
        writable = dict.fromkeys(plan.case.short(grant.path) for grant in grants(case) if grant.access != "read")
        domains = dict.fromkeys(str(domain) for domain, _ in case.settings.entries(schema.DOMAINS))
        yield f"  can     write in {', '.join(writable)} and temporary folders"
        yield f"  can     reach {', '.join(domains) + ' and ' if domains else ''}hosts that you approve"
    can = "may" if plan.verdict == "unknown" else "CAN"
    yield from (f"  {can if part in opened else 'cannot':<7} {words}" for part, words in findings.REACH.items())


def as_text(plan: Plan) -> Iterator[str]:
    case = plan.case
    basis = f"measured {plan.measured}" if plan.measured else "from rules; `sbx-claude sbx verify` measures it"
    yield f"Verdict  {plan.verdict} ({basis})"
    yield f"Route    {plan.route}: {plan.why}"
    yield f"Profile  {case.config.profile.name} (chosen by {case.config.chosen_by})"
    yield f"Claude   {versions.spell(case.host.claude.version)} on {case.host.platform}"
    yield (
        "Launch   "
        + {"start": "starts", "warn": "warns first", "refuse": f"is refused. {plan.refusal}"}[gate.action(plan)]
    )
    if case.kind == "session" and (costs := routes.get(plan.route).costs):
        yield f"Costs    {costs}"
    if case.kind != "manage":
        yield from ("", *_reach(plan))
    if listed := [finding for finding in plan.findings if finding.id != "route-cost"]:
        yield from ("", "Findings", *masked(list(gate.describe(plan, listed))))
    variables = [f"{name}={shlex.quote(value)}" for name, value in masked(plan.env).items()]
    yield from (
        "",
        "Command in the guest" if plan.inner else "Command",
        "  " + " ".join([*variables, shlex.join(masked(plan.argv))]),
    )
    if (plan.inner or plan).setup.flags:
        yield f"  {shlex.quote(plan.argv[0])} attach ID"
    if plan.configured:
        yield "  The settings file is written at launch; --json shows its content."


def run(options: Namespace) -> int:
    at = gather.here()
    profile, users = arguments.take_profile(options.args)
    plan = launch.prepare(at._replace(platform=options.platform or at.platform), profile or options.profile, users)
    if options.json:
        print_json(as_json(plan))
    else:
        terminal.show(*as_text(plan))
    return 0
