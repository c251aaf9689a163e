"""`sbx profiles`: each profile with its origin, and its route and verdict here."""

from argparse import Namespace

from launcher.base import terminal
from launcher.base.errors import Failure
from launcher.base.files import Table
from launcher.cli.commands import Parser, print_json
from launcher.cli.launch import plan_for
from launcher.config import policy, profiles, selection
from launcher.host import gather
from launcher.host.gather import Workspace


def configure(parser: Parser) -> None:
    parser.add_json()


def summary(workspace: Workspace, name: str) -> Table:
    try:
        plan = plan_for(workspace, name)
    except Failure as failure:
        return {"description": "", "route": None, "verdict": "unknown", "problem": str(failure)}
    description = plan.launch.config.profile.description
    return {"description": description, "route": plan.route, "verdict": plan.verdict, "problem": plan.refusal or None}


def active(workspace: Workspace, flag: str | None) -> str:
    return selection.choose(
        flag,
        workspace.env,
        workspace.folders,
        workspace.project.root,
        policy.load(workspace.folders, workspace.platform),
    )[0]


def run(options: Namespace) -> int:
    workspace = gather.workspace()
    current = active(workspace, options.profile)
    rows = [
        {"name": name, "origin": origin, "active": name == current, **summary(workspace, name)}
        for name, origin in profiles.available(workspace.folders).items()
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
