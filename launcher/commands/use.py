"""`sbx use`: switch to a profile, for the user or for this project."""

from argparse import Namespace
from contextlib import suppress
from functools import cache

from launcher import arguments, files, findings, launch, terminal
from launcher.commands import Parser
from launcher.commands.profiles import active
from launcher.config import policy, profiles, selection
from launcher.errors import BadConfig, Failure, Misuse, Refused
from launcher.host import gather
from launcher.host.gather import Here
from launcher.session import ledger


def configure(parser: Parser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("name", nargs="?", help="without one, a picker opens")
    what.add_argument("--clear", action="store_true", help="forget the choice")
    parser.add_argument("--project", action="store_true", help="for this project only")


def _pick(at: Here) -> str:
    if not terminal.descriptors():
        raise Misuse("name a profile; the picker needs a terminal")
    from launcher import dialogs

    names = list(filter(policy.load(at.folders, at.platform).allows, profiles.available(at.folders)))
    if not names:
        raise Refused("the policy allows none of the profiles")

    @cache
    def preview(index: int) -> list[str]:
        try:
            plan = launch.prepare(at, names[index], arguments.call([]))
        except Failure as failure:
            return [str(failure)]
        exits = [f"  {finding.message}" for finding in findings.exits(plan.findings)[:4]]
        return [
            plan.case.config.profile.description,
            f"Here: {plan.verdict}, on the {plan.route} route. {plan.refusal}",
            *exits,
        ]

    start = 0
    with suppress(Failure, ValueError):
        start = names.index(active(at, None))
    chosen = dialogs.pick("Use which profile?", names, preview, start)
    if chosen is None:
        raise Refused("nothing was changed")
    return names[chosen]


def run(options: Namespace) -> int:
    at = gather.here()
    name = None if options.clear else options.name or _pick(at)
    if name:
        profiles.chain(name, at.folders, at.platform, "sbx use")
        if not (rules := policy.load(at.folders, at.platform)).allows(name):
            raise Refused(f"{rules.file} does not allow the profile {name}. {rules.help}".rstrip())
    where = at.project.root if options.project else selection.EVERYWHERE
    with ledger.locked(at.folders.state):
        choices: dict[str, str] = {}
        with suppress(BadConfig):  # choosing again is how a damaged file is mended
            choices = selection.load_choices(at.folders)
        choices.pop(where, None)
        files.save_state(selection.choices_path(at.folders), {"choices": choices | ({where: name} if name else {})})
    scope = f"in {where}" if options.project else "for you"
    terminal.show(f"The profile is now {name} {scope}." if name else f"No profile is chosen {scope}.")
    if name and (winner := active(at, None)) != name:
        terminal.show(f"Here, {winner} still applies: {selection.VARIABLE} and a project's own choice come first.")
    return 0
