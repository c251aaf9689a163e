"""The one place that starts a plan."""

import os
import time
from collections.abc import Sequence

from launcher.base import process, terminal
from launcher.base.errors import Failure
from launcher.engines import lifecycle
from launcher.features.table import FEATURES
from launcher.model.plan import InGuest, Plan
from launcher.routes import planner
from launcher.run import background_on_host, exit_line, guest, service, session


class CannotStore(Exception):
    """The launch has to be planned again, without the session's files."""


def with_guest(plan: Plan) -> Plan:
    """Bring its guest up, if it has one, and plan again: only a running guest can tell its version and its sandbox."""
    if not isinstance(plan.start, InGuest | Failure):
        return plan
    launch = plan.launch
    return planner.make(launch.host._replace(guest=lifecycle.bring_up(plan)), launch.config, launch.user_args)


def prepared(plan: Plan, accepts_no_sandbox: bool = False) -> Plan:
    """Learn what only a launch that has passed the gate may ask. If that is anything, plan and check again."""
    if not plan.configured:
        return plan
    launch, host = plan.launch, plan.launch.host._replace(accepts_no_sandbox=accepts_no_sandbox)
    if plan.start in ("attach", "detach"):
        host = host._replace(supervisor=background_on_host.supervisor_facts(launch, plan.environment))
    for feature in FEATURES:
        host = feature.prepare(plan._replace(launch=launch._replace(host=host)))
    return plan if host == launch.host else planner.make(host, launch.config, launch.user_args)


def start(plan: Plan) -> int:
    argv: Sequence[str] = plan.argv
    terminal.trace("start", *argv)
    if isinstance(plan.start, Failure):
        raise plan.start
    if isinstance(plan.start, InGuest):
        return guest.run(plan)
    if plan.start == "attach" or (plan.start == "join" and os.isatty(0) and os.isatty(1)):
        began, status = time.time(), background_on_host.run(plan)
        exit_line.say_after(plan.launch, began)
        return status
    if plan.start == "detach":
        background_on_host.register(plan)
    elif plan.configured and not plan.launch.host.can_store:
        argv = session.inline(plan)
    elif plan.configured:
        try:
            service.start(plan, session.write(plan))
        except OSError as error:
            session.check_inline(plan, error)
            raise CannotStore from error
    process.become(argv, plan.environment)
