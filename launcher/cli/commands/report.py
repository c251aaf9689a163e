"""`sbx report`: sum up collected reports."""

from argparse import Namespace
from collections import Counter

from launcher.base import terminal
from launcher.base.errors import BadConfig
from launcher.base.files import Table
from launcher.cli.commands import Parser, print_json
from launcher.doctor import fleet

COUNTS = {
    "Launcher": "launcher_versions",
    "Policy": "policy_digests",
    "Routes": "routes",
    "Machine-wide guard": "machine_guard",
    "Warnings": "warnings",
}
WHO = ("machine", "user", "project", "time")


def configure(parser: Parser) -> None:
    parser.add_json()
    parser.add_argument("files", nargs="+", metavar="FILE", help="the output of doctor, verify or ps, with --json")


def _summary(reports: list[fleet.Report], damaged: list[Table]) -> Table:
    policy_expected = any(report.text("policy_digest") for report in reports)
    guard_expected = any(report.machine_guard == "in force" for report in reports)
    failing = [
        (report, found) for report in reports if (found := fleet.reasons(report, policy_expected, guard_expected))
    ]

    def accounts_by(pairs: set[tuple[tuple[str, str], str]]) -> dict[str, int]:
        return dict(Counter(value for _, value in sorted(pairs) if value).most_common())

    return {
        "accounts": len({report.account for report in reports}),
        "accounts_not_covered": len({report.account for report, _ in failing}),
        "not_covered": [
            {"file": report.file, **{field: report.text(field) or None for field in WHO}, **reason._asdict()}
            for report, found in failing
            for reason in found
        ],
        "damaged": damaged,
        "launcher_versions": accounts_by({(report.account, report.text("launcher_version")) for report in reports}),
        "policy_digests": accounts_by({(report.account, report.text("policy_digest")) for report in reports}),
        "routes": accounts_by({(report.account, report.text("route")) for report in reports}),
        "machine_guard": accounts_by({(report.account, report.machine_guard) for report in reports}),
        "warnings": accounts_by({(report.account, name) for report in reports for name in report.warnings}),
    }


def _show(summary: Table) -> None:
    rows = [["MACHINE", "USER", "PROJECT", "DATE", "WHY NOT COVERED"]]
    for row in summary["not_covered"]:
        who = [row["machine"] or row["file"], row["user"] or "-", row["project"] or "-", (row["time"] or "-")[:10]]
        rows += [[*who, f"{row['id']}: {row['why']}"], ["", "", "", "", f"fix: {row['fix']}"]]
    if summary["not_covered"]:
        terminal.show_table(rows)
        terminal.show("")
    terminal.show(*(f"Damaged: {each['problem']}" for each in summary["damaged"]))
    terminal.show(f"Accounts: {summary['accounts']}, of which {summary['accounts_not_covered']} not covered")
    for title, field in COUNTS.items():
        if counts := summary[field]:
            terminal.show(f"{title}: " + ", ".join(f"{name[:16]} on {count}" for name, count in counts.items()))


def run(options: Namespace) -> int:
    reports, damaged = [], []
    for file in options.files:
        try:
            reports.append(fleet.load(file))
        except BadConfig as problem:
            damaged.append({"file": file, "problem": str(problem)})
    summary = _summary(fleet.newest(reports), damaged)
    (print_json if options.json else _show)(summary)
    return int(bool(summary["not_covered"] or damaged))
