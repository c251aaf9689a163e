"""`sbx ps`: running sessions, each with its present verdict."""

from argparse import Namespace

from launcher import arguments, findings, launch, terminal
from launcher.commands import Parser, print_json
from launcher.files import Table
from launcher.host import gather
from launcher.session import census


def configure(parser: Parser) -> None:
    parser.add_json()


def as_json(session: census.Session) -> Table:
    return {
        "pid": session.pid,
        "id": session.job,
        "folder": session.folder,
        "version": session.version,
        "profile": session.record.profile if session.record else None,
        "route": session.route,
        "verdict": findings.verdict(session.findings),
        "bypassed": session.record is None,
        "loosened": session.loosened,
        "findings": [finding.as_json() for finding in findings.exits(session.findings)],
    }


def _remark(session: census.Session) -> str:
    if session.record is None:
        return "BYPASSED the launcher"
    changed = [finding for finding in findings.exits(session.findings) if finding.message not in session.record.exits]
    return f"LOOSENED since it started: {changed[0].source or changed[0].message}" if changed else ""


def run(options: Namespace) -> int:
    case = launch.by_rules(gather.here(), options.profile, arguments.call([])).case
    found = census.sessions(case)
    if options.json:
        print_json({"sessions": list(map(as_json, found))})
    elif not found:
        terminal.show("No Claude Code session is running.")
    else:
        columns = ("pid", "id", "folder", "version", "profile", "route", "verdict")
        rows = [[*(case.short(str(as_json(one)[name] or "-")) for name in columns), _remark(one)] for one in found]
        terminal.show_table([[*map(str.upper, columns), ""], *rows])
    return 0
