"""`sbx verify`: measure containment, and print it beside a control."""

from argparse import Namespace

from launcher.base import terminal
from launcher.base.files import Table
from launcher.cli import gate
from launcher.cli.commands import Parser, print_json
from launcher.cli.launch import plan_for
from launcher.cli.stamp import stamp
from launcher.host import gather
from launcher.model import findings
from launcher.verify.driver import Observed
from launcher.verify.probe import CHECKS, Reached
from launcher.verify.run import Report, measure


def configure(parser: Parser) -> None:
    parser.add_json()
    parser.add_profile()


def _observed(seen: Observed) -> Table:
    return {"bang": seen.bang, "agent": seen.agent, "agent_view": seen.agent_view}


def as_json(report: Report) -> Table:
    plan = report.plan
    return {
        **plan.summary,
        "launcher": _observed(report.launcher),
        "control": _observed(report.control),
        "findings": [finding.as_json() for finding in plan.findings],
        "unseen": list(report.unseen),
    }


def _cell(reached: Reached | None, check: str) -> str:
    if reached is None:
        return "unknown"
    return {None: "n/a", False: "no", True: "yes" if check == "project" else "YES"}[reached[check]]


def show(report: Report) -> None:
    plan, sides = report.plan, (report.launcher, report.control)
    rows = [["", "sbx-claude", "", "plain claude", ""], ["", "!", "agent", "!", "agent"]]
    rows += [
        [words, *(_cell(reached, check) for side in sides for reached in (side.bang, side.agent))]
        for check, words in CHECKS.items()
    ]
    views = ({None: "unknown", False: "no", True: "YES"}[side.agent_view] for side in sides)
    rows.append(["open agent view", *(cell for view in views for cell in (view, ""))])
    terminal.show_table(rows)
    heading = "Verdict: {verdict} (Claude Code {version}, profile {profile}, {route} route)"
    terminal.show("", heading.format(**plan.summary))
    terminal.show(*gate.describe(plan, findings.gaps(plan.findings)), *(f"Not seen: {what}." for what in report.unseen))


def run(options: Namespace) -> int:
    plan = plan_for(gather.workspace(), options.profile, stored=False)
    report = measure(plan, terminal.say)
    if options.json:
        print_json(stamp(plan.launch.host.project.root) | as_json(report))
    else:
        show(report)
    return 0 if report.plan.verdict == "contained" else 1
