"""A launch, top to bottom: read, plan, gate, start."""

import os

from launcher.base import terminal
from launcher.base.errors import NotExecutable, Refused
from launcher.claude import arguments
from launcher.claude.arguments import ClaudeArgs
from launcher.cli import gate
from launcher.host import binary, gather
from launcher.host.gather import Workspace
from launcher.model.facts import Binary
from launcher.model.plan import Plan
from launcher.routes import planner
from launcher.run import session, start, tidy
from launcher.state import ledger, log, measurements, seen

NO_ARGS = arguments.parse([])
HELP = """
sbx-claude starts Claude Code with its ! prompt contained, or warns first. It adds:
  --profile NAME      Use this profile (also SBX_CLAUDE_PROFILE)
  sbx explain         Show what a launch here would do
  sbx verify          Measure it on the real Claude Code
  sbx --help          List the other commands"""


def plan_for(workspace: Workspace, profile: str | None, user_args: ClaudeArgs = NO_ARGS, stored: bool = True) -> Plan:
    """The plan that a launch would go by. Without `stored`, by rules alone."""
    config = workspace.config(profile)
    plan = planner.make(gather.host(workspace, config, user_args), config, user_args)
    return _with_stored(plan) if stored else plan


def _with_stored(plan: Plan) -> Plan:
    """Add what planning could not read for itself: a measurement, or the session to attach to."""
    if plan.launch.kind != "attach":
        return measurements.applied(plan)
    if plan.start == "join":
        from launcher.host import running

        return plan._replace(proven=True).adding(*running.judge_attach(plan.launch))
    from launcher.run import guest as in_guest

    return plan.adding(*in_guest.judge_attach(plan))


def _manage(workspace: Workspace, extra: dict[str, str], claude: Binary, user_args: ClaudeArgs) -> int:
    """A command with no `!` prompt. It needs no settings, so it still works when they are what is broken."""
    env = {**workspace.env, **extra, session.DEPTH: str(session.depth(workspace.env) + 1)}
    argv, subcommand = [claude.path, *user_args.words], user_args.subcommand(claude.version)
    terminal.trace("start, as a management command:", *argv)
    tidy.tidy(workspace.folders.state)
    if user_args.has("--help") and not subcommand:
        import subprocess

        status = subprocess.call(argv, env=env)
        print(HELP)
        return status
    if subcommand == "rm":
        tidy.watch(workspace.folders.state)  # a settings file of ours goes with its session
    start.become(argv, env)


def _admit(by_rules: Plan) -> Plan:
    """Pass the gate, or raise."""
    plan = _with_stored(by_rules)
    if plan.launch.config.profile.require_verified and plan.configured and not plan.measured and not plan.refusal:
        from launcher.verify.run import measure

        terminal.say("this Claude Code has not been measured with these settings, so that comes first")
        plan = measure(by_rules, lambda _: None).plan
    terminal.trace(f"the {plan.route} route: {plan.why}; {plan.verdict}")
    answer, plan = gate.decide(plan)
    log.append(plan, answer)
    if answer == "rerouted":
        return _admit(plan)
    if answer in ("refused", "declined"):
        raise Refused(gate.refusal(plan) if answer == "refused" else "not started")
    if answer == "yes" and plan.launch.host.sandbox.state == "missing":
        return plan.with_setting("sandbox.failIfUnavailable", False)  # or the yes would start nothing
    return plan


def _announced(plan: Plan) -> Plan:
    """With the notes that are about to be said among the announcements of Claude Code's first screen."""
    host, launch = plan.launch.host, plan.launch
    notes = [f"{note.message}. {note.fix}" for note in plan.findings if note.say and not seen.has(host, note.say)]
    added = session.announcing({}, launch, notes if launch.kind == "session" else ())
    return plan._replace(launch=launch.adding(added)) if added else plan


def _resumed(state: str, profile: str | None, user_args: ClaudeArgs) -> tuple[str | None, ClaudeArgs]:
    """A resume command that Claude Code prints may name our --settings file, which goes with its session."""
    folder = os.path.dirname(user_args.last("--settings") or "")
    if not user_args.has("--resume") or os.path.dirname(folder) != os.path.join(state, "sessions"):
        return profile, user_args
    record = ledger.load(folder)
    if record and record.route == "background":  # Claude Code restarts one with the same file
        return profile, user_args
    return profile or (record.profile if record else None), user_args.without("--settings")


def launch(profile: str | None, user_args: ClaudeArgs, named: str | None = None) -> int:
    if binary.ASKING in os.environ:
        raise NotExecutable(binary.CALLED_BACK)
    workspace = gather.workspace()
    if session.depth(workspace.env) >= session.MAX_DEPTH:
        raise NotExecutable("`claude` keeps starting this launcher; `sbx-claude sbx doctor` lists each one on PATH")
    profile, user_args = _resumed(workspace.folders.state, profile, user_args)
    config = workspace.config(profile)
    if user_args.kind(None) == "manage":
        claude = gather.find_claude(workspace, config, named)
        if user_args.kind(claude.version) == "manage":
            return _manage(workspace, config.profile.env, claude, user_args)
    host = gather.host(workspace, config, user_args, named)._replace(terminal=os.isatty(1))
    plan = planner.make(host, config, user_args)
    plan = _admit(plan if plan.refusal else start.with_guest(plan))
    plan = _announced(plan)
    gate.say_notes(plan)
    tidy.tidy(workspace.folders.state)
    return start.start(plan)
