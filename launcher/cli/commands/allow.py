"""`sbx allow`: open one thing that containment stops, list what is open, or close it again."""

import shlex
from argparse import Namespace

from launcher.base import dialogs, paths, terminal
from launcher.base.errors import Failure, Misuse, Refused
from launcher.claude import keys as claude_keys
from launcher.cli import gate
from launcher.cli.allowing import effects, places, wishes
from launcher.cli.allowing.places import Place
from launcher.cli.commands import Parser, print_json
from launcher.cli.launch import plan_for
from launcher.config import keys
from launcher.config.editing import Grant
from launcher.host import blocked, gather
from launcher.host.gather import Workspace
from launcher.model import findings
from launcher.model.plan import Plan
from launcher.run import conversations

KINDS = (*keys.GRANTS, *wishes.SETS)
# Options that belong to one kind.
ONLY_FOR = {"host": "token", "git_user": "token", "program": "token", "online": "helper"}
MOST_OFFERED = 30


def configure(parser: Parser) -> None:
    forms = ", ".join(f"{kind} {wishes.VALUES[kind][0]}" if kind in wishes.VALUES else kind for kind in KINDS)
    parser.intermixed = True
    parser.add_argument("kind", nargs="?", choices=KINDS, metavar="KIND", help=f"{forms}; without one, a picker")
    parser.add_argument("values", nargs="*", metavar="VALUE")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--everywhere", action="store_const", const="everywhere", dest="scope", help="in every project")
    where.add_argument("--repo", action="store_const", const="repository", dest="scope", help="in .sbx-claude.toml")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--list", action="store_true", help="show the grants that bear on this project")
    what.add_argument("--remove", action="store_true", help="take the grant back")
    parser.add_argument("--host", action="append", help="a host that is sent the token; may be repeated")
    parser.add_argument("--git-user", metavar="USER", help="git over HTTPS uses the token too, as this user")
    parser.add_argument("--from", dest="program", metavar="COMMAND", help="a program that prints the token at launch")
    parser.add_argument("--online", action="store_true", help="keep the helper enclosed, but with the host's network")
    parser.add_json()
    parser.add_profile()


def _check(options: Namespace) -> None:
    for name, kind in ONLY_FOR.items():
        if getattr(options, name) and options.kind != kind:
            raise Misuse(f"that option goes only with `sbx allow {kind}`")
    if (options.list and options.kind) or (options.json and not options.list):
        raise Misuse("--list takes no KIND, and --json goes only with --list")
    if options.remove and options.kind in (None, "registries"):
        raise Misuse("--remove needs a KIND and a VALUE as `sbx-claude sbx allow --list` shows them")


def _list(workspace: Workspace, options: Namespace) -> None:
    policy, rows = workspace.policy(), []
    for place in places.every(workspace).values():
        trusted = place.is_trusted(keys.read(place.file) or b"")
        for grant in place.held() if options.scope in (None, place.scope) else ():
            forbidden = not policy.lets(grant.kind)
            waits = "the policy forbids it" if forbidden else None if trusted else "it waits for `sbx trust`"
            rows.append((grant, place, waits))
    if options.json:
        fields = ("kind", "value", "key", "token", "scope", "file", "problem")
        listing = [(each.kind, each.value, each.key, each.token, at.scope, at.file, why) for each, at, why in rows]
        print_json({"grants": [dict(zip(fields, row, strict=True)) for row in listing]})
    elif rows:
        terminal.show_table([[str(grant), place.whom, waits or ""] for grant, place, waits in rows])
    else:
        terminal.show("Nothing is granted here.")


def _remove(workspace: Workspace, place: Place, options: Namespace) -> None:
    # An entry that was written by hand is named as it stands.
    spelled = {str(grant.value): grant.value for grant in place.held() if grant.kind == options.kind}
    known = options.values and all(text in spelled for text in options.values)
    values = (
        [spelled[text] for text in options.values] if known else wishes.values(options.kind, options.values, workspace)
    )

    def meant(grant: Grant) -> bool:
        if options.kind == "github":
            return bool(grant.token and grant.token.get("from", [])[:-1] == wishes.GH_PROGRAM)
        return grant.kind == options.kind and (not values or grant.value in values)

    if not (found := list(filter(meant, place.held()))):
        other = next((each for each in places.every(workspace).values() if any(map(meant, each.held()))), None)
        hint = f"it is {other.whom}: use {other.flag or 'no flag'}" if other else "see `sbx-claude sbx allow --list`"
        raise Failure(f"that is not granted {place.whom}; {hint}")
    place.change(removed=found)
    terminal.show(*(f"Removed {grant}, {place.whom}." for grant in found), "A running session keeps it until it ends.")


def _picked(plan: Plan) -> list[Grant]:
    launch = plan.launch
    allowed = [entry for entry, _ in launch.settings.entries(claude_keys.DOMAINS)]
    refused = blocked.hosts(launch.host.config_dir, conversations.pattern(launch.host.project.cwd))
    offered = [
        grant
        for grant in dict.fromkeys(wishes.address(host, port) for host, port in refused if 0 < port < 65536)
        if grant.value not in launch.config.profile.ports.get("reach", ())
        if not any(effects.covers(entry, str(grant.value)) for entry in allowed)
    ][:MOST_OFFERED]
    if not offered:
        terminal.show(
            "No host was blocked in this project's latest sessions. `sbx-claude sbx allow --help` has the rest."
        )
        return []
    title = "Blocked lately. A command can forge this list, so allow only what you recognise."
    if not terminal.descriptors():
        terminal.show(title, *(f"  sbx-claude sbx allow {grant}" for grant in offered))
        return []
    chosen = [offered[index] for index in dialogs.pick_many(title, list(map(str, offered)))]
    terminal.show(*["Nothing was granted."] * (not chosen))
    return chosen


def _warn(before: Plan, after: Plan) -> None:
    if not (gaps := [gap for gap in findings.gaps(after.findings) if gap not in before.findings]):
        return
    lowered = f"lowers the verdict from {before.verdict} to {after.verdict}"
    lines = [f"This grant {lowered if before.verdict != after.verdict else 'leaves a further gap'}:"]
    lines += gate.describe(after, gaps)
    if not terminal.descriptors():
        terminal.say(*lines)
        return
    if not dialogs.confirm([*lines, "Grant it?"]):
        raise Refused("nothing was granted")


def _grant(workspace: Workspace, place: Place, options: Namespace) -> None:
    wanted = wishes.named(options, workspace) if options.kind else []
    before = plan_for(workspace, options.profile, stored=False)
    if not (wanted := wanted or _picked(before)):
        return
    after = effects.plan_with(workspace, before, wanted, place.file)
    if objection := effects.objection(before, after, wanted):
        raise Refused(objection)
    _warn(before, after)
    applies = place.change(added=wanted)
    terminal.show(f"Allowed {place.whom}, in {paths.shorten(place.file, workspace.folders.home)}:")
    terminal.show(*(f"  {grant}" for grant in wanted))
    if not applies:
        terminal.show("The file has changes that you have not approved, so all of it waits for `sbx-claude sbx trust`.")
    again = ["sbx-claude", *(("--profile", options.profile) if options.profile else ()), "--continue"]
    terminal.show("It holds from the next launch. Leave the session, and go on with it by:", f"  {shlex.join(again)}")


def run(options: Namespace) -> int:
    _check(options)
    workspace = gather.workspace()
    if "SANDBOX_RUNTIME" in workspace.env or {"CLAUDECODE", "SBX_CLAUDE_ROUTE"} <= workspace.env.keys():
        command = shlex.join(["sbx-claude", "sbx", "allow", *options.given])
        raise Refused(f"a session cannot grant itself anything. In another terminal, in this project, run: {command}")
    place = places.every(workspace)[options.scope or "project"]
    if options.list:
        _list(workspace, options)
    else:
        (_remove if options.remove else _grant)(workspace, place, options)
    return 0
