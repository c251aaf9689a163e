"""A session's folder and environment."""

import json
import os
from collections.abc import Iterable, Sequence

from launcher.base import files, process, shapes, terminal
from launcher.base.errors import Unavailable
from launcher.base.files import Table
from launcher.claude import variables
from launcher.model import doors, findings, helpers
from launcher.model.launch import COMMAND_ENV, SETTINGS, Launch
from launcher.model.plan import Plan
from launcher.run import command_env, prefix, tidy, traces
from launcher.state import ledger
from launcher.state.ledger import Record

DEPTH = "SBX_CLAUDE_DEPTH"
MAX_DEPTH = 12
ANNOUNCEMENTS = "companyAnnouncements"
FOOTER = "CLAUDE_CODE_FOOTER_INDICATOR"  # Claude Code shows six characters of it
IN_FOOTER = {"contained": "sbx ✓", "partial": "sbx ½", "unknown": "sbx ?", "uncontained": "NO sbx"}


def environment(plan: Plan) -> dict[str, str]:
    replaced = plan.exports if plan.configured else {}
    env = {name: value for name, value in plan.launch.host.env.items() if name not in replaced}
    return {**env, **plan.env, DEPTH: str(depth(env) + 1)}


def depth(env: dict[str, str]) -> int:
    """How many launchers this process is inside. Nesting is fine; a loop that nothing else caught is not."""
    text = env.get(DEPTH, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else 0


def new_record(plan: Plan, others: list[Record]) -> Record:
    """A placeholder that another session claims was not there before either, so the last one to end removes it."""
    host, scrubbed = plan.launch.host, plan.innermost.launch.scrubbed
    places = traces.candidates(host, scrubbed, in_guest=plan.innermost is not plan)
    claimed = {path for other in others for path in other.claims}
    shared = [path for path in map(host.disk.real, places) if path in claimed] if claimed else []
    excludes = {
        file: min([traces.count_blocks(file), *(other.excludes[file] for other in others if file in other.excludes)])
        for file in (traces.exclude_files(host) if scrubbed else ())
    }
    return Record(
        folder=host.session,
        pid=os.getpid(),
        birth=process.birth(os.getpid()) or "",
        machine=os.uname().nodename,
        cwd=host.project.cwd,
        exits=[finding.message for finding in findings.gaps(plan.findings)],
        claude=host.claude.path,
        config_dir=host.config_dir,
        claims=list(dict.fromkeys(traces.absent(places, host) + shared)),
        excludes=excludes,
        scratch=[],
        **plan.summary,
    )


def announcing(settings: Table, launch: Launch, notices: Sequence[str]) -> Table:
    """With `notices` under Claude Code's banner, since its screen covers what was said before it started.

    It shows one announcement, picked at random, so ours never competes with an organisation's.
    """
    if not notices or any(layer.scope != "route" for _, layer in launch.settings.entries(ANNOUNCEMENTS)):
        return settings
    lines = [*settings.get(ANNOUNCEMENTS, ()), *(f"sbx-claude: {terminal.printable(line)}" for line in notices)]
    return {**settings, ANNOUNCEMENTS: ["\n".join(lines)]}


def contents(plan: Plan, settings: Table, script: str) -> dict[str, str]:
    """The files of the folder that Claude Code is pointed at, by name. This opens the launch's doors."""
    launch = plan.innermost.launch
    found: dict[str, str] = {}
    settings = shapes.merge(settings, {"env": {FOOTER: IN_FOOTER[plan.verdict]}})
    if doors.any_open(launch):
        from launcher.run.doors import open_all

        opened = open_all(plan)
        for notice in opened.notices:
            terminal.say(notice)
        settings = announcing(shapes.merge(settings, opened.settings), launch, opened.notices)
        script += "\n".join(opened.prologue) + "\n"
        found |= opened.files
    if plan.start == "replace" and launch.kind == "session" and os.isatty(2):
        from launcher.run import farewell

        settings = shapes.merge(settings, farewell.arrange(launch.host))
    found |= {name: os.fsdecode(text) for name, text in prefix.session_files(plan, settings)}
    return {**found, COMMAND_ENV: script, SETTINGS: json.dumps(settings)}


def register(plan: Plan, settings: Table, stale: Iterable[str] = (), *, keep: bool = False, guest: str = "") -> Record:
    """Write the session's folder, and leave the process that removes it afterwards. A guest gets the files itself."""
    host = plan.launch.host
    try:
        with ledger.locked(host.folders.state):
            record = new_record(plan, ledger.records(host.folders.state))._replace(keep=keep, guest=guest)
            record.save()
        script = command_env.script(plan.launch, plan.links, stale)
        for name, text in ({SETTINGS: "{}"} if guest else contents(plan, settings, script)).items():
            files.write(os.path.join(host.session, name), text, 0o600 if name in (COMMAND_ENV, SETTINGS) else 0o700)
    except OSError:
        tidy.remove_folder(host.session)
        raise
    tidy.watch(host.folders.state)
    return record


def inline(plan: Plan, error: OSError) -> list[str]:
    """The command for when the state folder takes no file: the settings go on the command line, if nothing secret does."""
    host, settings = plan.launch.host, plan.settings
    # What people wrote may hold secrets anywhere but in these keys.
    written = (layer.data for layer in plan.launch.settings.layers if layer.scope in ("flag", "profile", "policy"))
    problem = f"cannot write in {host.folders.state}: {error.strerror}"
    if helpers.any_enclosed(plan.launch) or any(set(data) - {"sandbox", "permissions", "model"} for data in written):
        raise Unavailable(f"{problem}. Free some space, or point XDG_STATE_HOME at a writable folder") from error
    terminal.say(f"{problem}; going on without it, and with no enclosure for hooks that are added later")
    public = {variables.SCRUB, variables.NO_AGENT_VIEW, *plan.exports}
    settings["env"] = {name: value for name, value in settings["env"].items() if name in public}
    settings["env"][FOOTER] = IN_FOOTER[plan.verdict]
    tidy.watch(host.folders.state, new_record(plan, ledger.records(host.folders.state)))
    return [json.dumps(settings) if arg == os.path.join(host.session, SETTINGS) else arg for arg in plan.argv]
