"""`sbx vm`: look after this project's guest."""

import os
from argparse import Namespace

from launcher import arguments, launch, plan, terminal
from launcher.commands import Parser, print_json
from launcher.errors import Refused
from launcher.host import gather
from launcher.plan import Plan
from launcher.vm import image, lifecycle, session

ACTIONS = {
    "status": "show the engine, the image, the shares and whether the guest runs",
    "shell": "open a shell in the guest, or run the command after --; it is outside the guest's sandbox",
    "stop": "stop the guest; its login and history stay",
    "rebuild": "build the guest again; its login and history stay",
    "remove": "delete the guest with its login and history",
}


def configure(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION", parser_class=Parser)
    for name, purpose in ACTIONS.items():
        action = actions.add_parser(name, help=purpose, description=purpose)
        action.add_profile()
        if name == "status":
            action.add_json()
        elif name == "shell":
            action.add_argument("command", nargs="*", metavar="-- COMMAND")
        elif name == "remove":
            action.add_argument("--yes", action="store_true", help="do not ask")


def _plan(profile: str | None) -> Plan:
    """The launch on the vm route, whichever route the profile has."""
    at, users = gather.here(), arguments.call([])
    config = at.config(profile)
    config = config._replace(profile=config.profile._replace(route="vm"))
    return plan.make(gather.host(at, config, users, gather.find_claude(at, config)), config, users)


def status(made: Plan, options: Namespace) -> int:
    guest, backend = lifecycle.described(made), lifecycle.connect(made)
    instances = backend.instances(guest.name)
    state = "running" if any(instances.values()) else "stopped" if instances else "absent"
    fields = {"backend": guest.backend, "name": guest.name, "state": state}
    if guest.backend != "lima":
        fields["image"] = image.tag(guest, made.case.host.claude)
    if options.json:
        print_json({**fields, "instances": list(instances), "shares": [mount._asdict() for mount in guest.shares]})
    else:
        shares = [["shares", path + ("" if writable else " (read-only)")] for path, writable in guest.shares]
        terminal.show_table([*map(list, fields.items()), *shares])
    return 0


def shell(made: Plan, options: Namespace) -> int:
    place, _ = session.open_session(launch.with_guest(made, arguments.call([])))
    return place.run(options.command or ["bash"], terminal=os.isatty(0) and os.isatty(1))


def stop(made: Plan, options: Namespace) -> int:
    backend = lifecycle.connect(made)
    for instance, running in backend.instances(lifecycle.described(made).name).items():
        if running:
            backend.stop(instance)
    terminal.show("The guest is stopped.")
    return 0


def rebuild(made: Plan, options: Namespace) -> int:
    backend = lifecycle.connect(made)
    with lifecycle.exclusive(made.case.host):
        backend.check()
        backend.discard(lifecycle.described(made), made.case.host.claude)
    lifecycle.bring_up(made)
    terminal.show("The guest is rebuilt and running.")
    return 0


def remove(made: Plan, options: Namespace) -> int:
    guest, backend = lifecycle.described(made), lifecycle.connect(made)
    if not options.yes:
        from launcher import dialogs

        if not dialogs.confirm([f"Delete the guest {guest.name}, with the login and history in it?"]):
            raise Refused("nothing was deleted; without a terminal, pass --yes")
    backend.remove(guest.name)
    lifecycle.forget(made.case.host, guest.name)
    terminal.show("The guest is deleted.")
    return 0


def run(options: Namespace) -> int:
    actions = {"status": status, "shell": shell, "stop": stop, "rebuild": rebuild, "remove": remove}
    return actions[options.action](_plan(options.profile), options)
