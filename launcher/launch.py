"""A launch, top to bottom: read, plan, gate, start."""

import os

from launcher import gate, log, measurements, notices, plan, routes
from launcher.arguments import Call
from launcher.errors import NotExecutable, Refused
from launcher.host import binary, gather, process, scopes
from launcher.host.facts import Binary
from launcher.host.gather import Here
from launcher.plan import Plan
from launcher.session import start, tidy

HELP = """
sbx-claude starts Claude Code with its ! prompt contained, or warns first. It adds:
  --profile NAME      Use this profile (also SBX_CLAUDE_PROFILE)
  sbx explain         Show what a launch here would do
  sbx verify          Measure it on the real Claude Code
  sbx --help          List the other commands"""


def by_rules(at: Here, profile: str | None, users: Call) -> Plan:
    config = at.config(profile)
    return plan.make(gather.host(at, config, users, gather.find_claude(at, config)), config, users)


def prepare(at: Here, profile: str | None, users: Call) -> Plan:
    """The plan that a launch would go by."""
    return complete(by_rules(at, profile, users))


def complete(made: Plan) -> Plan:
    """Add what planning could not read for itself."""
    if made.case.kind != "attach":
        return measurements.applied(made)
    if made.route == "vm":
        from launcher.vm import session

        return made.adding(*session.judge_attach(made))
    from launcher.session import running

    return made.adding(*running.judge_attach(made.case))


def _manage(at: Here, extra: dict[str, str], claude: Binary, users: Call) -> int:
    """A command with no `!` prompt. It needs no settings, so it still works when they are what is broken."""
    env = {**at.env, **extra, start.DEPTH: str(start.depth(at.env) + 1)}
    tidy.tidy(at.folders.state)
    if users.has("--help") and not users.subcommand(claude.version):
        import subprocess

        status = subprocess.call([claude.path, *users.args], env=env)
        print(HELP)
        return status
    if users.subcommand(claude.version) == "rm":
        tidy.watch(at.folders.state)  # a settings file of ours goes with its session
    process.become([claude.path, *users.args], env)


def _verified(made: Plan) -> Plan:
    if not made.case.config.profile.require_verified or not made.configured or made.measured or made.refusal:
        return made
    from launcher.verify import run

    return run.before_launch(made)


def _admit(made: Plan, users: Call) -> Plan:
    """Pass the gate, or raise."""
    answer, chosen = gate.decide(_verified(made), users)
    log.append(chosen, answer)
    if answer == "rerouted":
        return _admit(complete(chosen), users)
    if answer in ("refused", "declined"):
        raise Refused(gate.refusal(chosen) if answer == "refused" else "not started")
    if answer == "yes" and chosen.route != "vm" and chosen.case.host.sandbox.state == "missing":
        return plan.with_setting(chosen, "sandbox.failIfUnavailable", False)  # or the yes would start nothing
    return chosen


def with_guest(made: Plan, users: Call) -> Plan:
    """Bring the guest up, and plan again: only a running guest can tell its version and whether its sandbox starts."""
    from launcher.vm import lifecycle

    running, case = lifecycle.bring_up(made), made.case
    return complete(plan.make(case.host._replace(guest=running.facts), case.config, users)._replace(running=running))


def launch(profile: str | None, users: Call, named: str | None = None) -> int:
    if binary.ASKING in os.environ:
        raise NotExecutable(binary.CALLED_BACK)
    at = gather.here()
    if start.depth(at.env) >= start.MAX_DEPTH:
        raise NotExecutable("`claude` keeps starting this launcher; `sbx-claude sbx doctor` lists each one on PATH")
    config = at.config(profile)
    if users.kind(None) != "manage":  # a bad --settings is reported before even `claude --version` has run
        list(scopes.from_flags(users, at.project.cwd, at.folders.home))
    claude = gather.find_claude(at, config, named)
    if users.kind(claude.version) == "manage":
        return _manage(at, config.profile.env, claude, users)
    made = complete(plan.make(gather.host(at, config, users, claude), config, users))
    if made.route == "vm" and not made.refusal:
        made = with_guest(made, users)
    made = _admit(made, users)
    notices.say(made)
    tidy.tidy(at.folders.state)
    return routes.get(made.route).start(made)
