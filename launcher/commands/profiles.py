"""`sbx profiles`: each profile with its origin, and its route and verdict here."""

from argparse import Namespace

from launcher import arguments, launch, terminal
from launcher.commands import Parser, print_json
from launcher.config import policy, profiles, selection
from launcher.errors import Failure
from launcher.files import Table
from launcher.host import gather
from launcher.host.gather import Here


def configure(parser: Parser) -> None:
    parser.add_json()


def summary(at: Here, name: str) -> Table:
    try:
        plan = launch.prepare(at, name, arguments.call([]))
    except Failure as failure:
        return {"description": "", "route": None, "verdict": "unknown", "problem": str(failure)}
    description = plan.case.config.profile.description
    return {"description": description, "route": plan.route, "verdict": plan.verdict, "problem": plan.refusal or None}


def active(at: Here, flag: str | None) -> str:
    return selection.choose(flag, at.env, at.folders, at.project.root, policy.load(at.folders, at.platform))[0]


def run(options: Namespace) -> int:
    at = gather.here()
    current = active(at, options.profile)
    rows = [
        {"name": name, "origin": origin, "active": name == current, **summary(at, name)}
        for name, origin in profiles.available(at.folders).items()
    ]
    if options.json:
        print_json({"profiles": rows})
        return 0
    cells = [
        [
            f"{'*' if row['active'] else ' '} {row['name']}",
            row["origin"],
            row["route"] or "-",
            row["verdict"],
            row["problem"] or row["description"],
        ]
        for row in rows
    ]
    terminal.show_table([["  PROFILE", "ORIGIN", "ROUTE", "VERDICT", ""], *cells])
    return 0
