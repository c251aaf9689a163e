"""`sbx doctor`: pass, warn or fail for each check, with the fix."""

import os
from argparse import Namespace
from collections.abc import Iterator

from launcher import arguments, gate, launch, terminal
from launcher.claude import versions
from launcher.commands import Parser, print_json
from launcher.doctor import Check, audit, coverage, cross_check, from_finding, machine
from launcher.errors import BadConfig, Failure
from launcher.host import gather
from launcher.masking import masked
from launcher.plan import Plan

# Notes that describe a route rather than a fault.
INFORMATION = ("route-cost", "project-runs-later", "store-replaced", "guest-writable", "guest-limits", "own-login")


def configure(parser: Parser) -> None:
    parser.add_json()
    parser.add_profile()


def _from_plan(plan: Plan) -> Iterator[Check]:
    if gate.action(plan) == "refuse":
        yield Check("launch-refused", "fail", gate.refusal(plan), "Mend what it names.")
    for finding in plan.findings:
        broken = finding.severity in ("unknown", "uncontained") or finding.id == "settings-rejected"
        yield from_finding(finding, "fail" if broken else "pass" if finding.id in INFORMATION else "warn")


def checks(plan: Plan) -> Iterator[Check]:
    config = plan.case.config
    under = f", under {config.policy.file}" if config.policy.file else "; there is no policy"
    yield Check("configuration", "pass", f"The profile {config.profile.name} loads{under}")
    yield from (check for source in machine.CHECKS for check in source(plan))
    yield from _from_plan(plan)
    yield from cross_check.run(plan)
    yield from audit.run(plan.case.unrouted())
    yield from (check for source in coverage.CHECKS for check in source(plan))


def _show(found: list[Check]) -> None:
    width = max(len(check.id) for check in found)
    for check in found:
        terminal.show(
            f"{check.status if check.status == 'pass' else check.status.upper()}  {check.id:<{width}}  {check.message}"
        )
        source = ": ".join(filter(None, (check.file, check.key)))
        details = (
            [f"in:  {source}" * bool(source), f"fix: {check.fix}" * bool(check.fix)] if check.status != "pass" else []
        )
        terminal.show(*(" " * (width + 8) + detail for detail in details if detail))
    terminal.show(
        "",
        ", ".join(f"{sum(check.status == status for check in found)} {status}" for status in ("pass", "warn", "fail")),
    )


def run(options: Namespace) -> int:
    report: dict[str, object] = {
        "machine": os.uname().nodename,
        "verdict": "unknown",
        **dict.fromkeys(("profile", "route", "version")),
    }
    try:
        plan = launch.prepare(gather.here(), options.profile, arguments.call([]))
    except Failure as failure:
        check_id, fix = (
            ("configuration", "Mend that file.")
            if isinstance(failure, BadConfig)
            else ("claude", "Mend what it names.")
        )
        found = [Check(check_id, "fail", str(failure), fix)]
    else:
        found = [check._replace(message=masked(check.message)) for check in checks(plan)]
        version = versions.spell(plan.case.host.claude.version)
        report |= {
            "verdict": plan.verdict,
            "profile": plan.case.config.profile.name,
            "route": plan.route,
            "version": version,
        }
    failed = any(check.status == "fail" for check in found)
    if options.json:
        print_json({**report, "ok": not failed, "checks": [check.as_json() for check in found]})
    else:
        _show(found)
    return int(failed)
