"""The one place that starts a plan."""

import os
import time
from collections.abc import Mapping, Sequence

from launcher.base import process, terminal
from launcher.base.errors import Failure
from launcher.base.lean_typing import NoReturn
from launcher.host import sandbox_check
from launcher.model.plan import InGuest, Plan
from launcher.routes import planner
from launcher.run import session


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    sandbox_check.settle()
    process.become(argv, env)


def with_guest(plan: Plan) -> Plan:
    """Bring its guest up, if it has one, and plan again: only a running guest can tell its version and its sandbox."""
    if not isinstance(plan.start, InGuest | Failure):
        return plan
    from launcher.engines import lifecycle

    launch = plan.launch
    return planner.make(launch.host._replace(guest=lifecycle.bring_up(plan)), launch.config, launch.user_args)


def start(plan: Plan) -> int:
    argv: Sequence[str] = plan.argv
    terminal.trace("start", *argv)
    if isinstance(plan.start, Failure):
        raise plan.start
    if isinstance(plan.start, InGuest):
        from launcher.run import guest as in_guest

        return in_guest.run(plan)
    if plan.start != "replace":
        from launcher.run import farewell, local

        if plan.start == "detach":
            local.register(plan)
        elif plan.start == "attach" or (os.isatty(0) and os.isatty(1)):
            began, status = time.time(), local.run(plan)
            farewell.say_since(plan.launch.host, began)
            return status
    elif plan.configured:
        try:
            session.register(plan, plan.settings)
        except OSError as error:
            argv = session.inline(plan, error)
    become(argv, session.environment(plan))
