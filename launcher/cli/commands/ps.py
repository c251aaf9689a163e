"""`sbx ps`: running sessions, each with its present verdict."""

from argparse import Namespace

from launcher.base import terminal
from launcher.base.files import Table
from launcher.cli.commands import Parser, print_json
from launcher.cli.launch import plan_for
from launcher.cli.report_header import stamp
from launcher.doctor import census
from launcher.host import gather
from launcher.model import findings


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
        "verdict": findings.lowered("contained", session.findings),
        "bypassed": session.record is None,
        "loosened": bool(session.loosened),
        "findings": [finding.as_json() for finding in session.findings],
    }


def _remark(session: census.Session) -> str:
    if session.record is None:
        return "BYPASSED the launcher"
    changed = session.loosened
    return f"LOOSENED since it started: {changed[0].source or changed[0].message}" if changed else ""


def run(options: Namespace) -> int:
    launch = plan_for(gather.workspace(), options.profile, stored=False).launch
    found = census.sessions(launch)
    if options.json:
        print_json({**stamp(launch.host.project.root), "sessions": list(map(as_json, found))})
    elif not found:
        terminal.show("No Claude Code session is running.")
    else:
        columns = ("pid", "id", "folder", "version", "profile", "route", "verdict")
        rows = [[*(launch.short(str(as_json(one)[name] or "-")) for name in columns), _remark(one)] for one in found]
        terminal.show_table([[*map(str.upper, columns), ""], *rows])
    return 0
