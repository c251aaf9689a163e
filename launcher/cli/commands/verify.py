"""`sbx verify`: measure containment, and print it beside a control."""

from argparse import Namespace

from launcher.base import terminal
from launcher.base.files import Table
from launcher.cli import gate
from launcher.cli.commands import Parser, print_json
from launcher.cli.launch import plan_for
from launcher.cli.report_header import stamp
from launcher.features.guard import feature as guard
from launcher.host import gather
from launcher.model import findings
from launcher.verify.driver import Observed
from launcher.verify.probe import CHECKS, FILE_TOOLS, GUARD, HELPERS, Reached
from launcher.verify.run import Report, measure_best


def configure(parser: Parser) -> None:
    parser.add_json()
    parser.add_profile()


def _observed(seen: Observed) -> Table:
    return {name: value for name, value in seen._asdict().items() if name != "problem"}


def as_json(report: Report) -> Table:
    plan = report.plan
    return {
        **plan.summary,
        "guard": guard.is_in_force(plan),
        "passed_over": [
            {"route": each.innermost.route, "why": each.findings[0].message} for each in report.passed_over
        ],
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
        for check, (words, _) in CHECKS.items()
        if check != "keychain" or plan.launch.host.platform == "macos"
    ]
    for name, words in FILE_TOOLS.items():
        rows.append([words, *(cell for side in sides for cell in ("", _cell(side.file_tools, name)))])
    got_out = {"open agent view": [side.agent_view for side in sides]}
    for name, words in HELPERS.items():
        got_out[words] = [
            each and any(each[part] for part in findings.REACH) for each in (getattr(s, name) for s in sides)
        ]
    if plan.route != "vm":
        got_out |= {words: [getattr(side, name) for side in sides] for name, words in GUARD.items()}
    for words, answers in got_out.items():
        rows.append(
            [words, *(cell for each in answers for cell in ({None: "unknown", False: "no", True: "YES"}[each], ""))]
        )
    terminal.show_table(rows)
    heading = "Verdict: {verdict} (Claude Code {version}, profile {profile}, {route} route)"
    terminal.show("", heading.format(**plan.summary))
    terminal.show(
        *(f"Not the {each.innermost.route} route: {each.findings[0].message}." for each in report.passed_over)
    )
    terminal.show(*gate.describe(plan, findings.gaps(plan.findings)), *(f"Not seen: {what}." for what in report.unseen))


def run(options: Namespace) -> int:
    plan = plan_for(gather.workspace(), options.profile, stored=False)
    report = measure_best(plan, terminal.say)
    if options.json:
        print_json(stamp(plan.launch.host.project.root) | as_json(report))
    else:
        show(report)
    return 0 if report.plan.verdict == "contained" else 1
