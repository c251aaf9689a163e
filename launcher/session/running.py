"""Judge sessions that are already running, from their own flags and the settings files as they are now."""

import os
from collections.abc import Callable
from functools import partial

from launcher import findings, plan
from launcher.arguments import Call
from launcher.case import Case
from launcher.claude import versions
from launcher.errors import BadConfig
from launcher.findings import Finding, grants, loosening, machine, prompts
from launcher.host import project, scopes
from launcher.routes import direct
from launcher.session import jobs, ledger
from launcher.session.ledger import Record
from launcher.settings import MANAGED, Settings

RULES = (*machine.RULES, *loosening.RULES, grants.granted_paths, grants.stores_visible)


def record_of(call: Call, state: str) -> Record | None:
    folder = os.path.dirname(call.last("--settings") or "")
    return ledger.load(folder) if os.path.dirname(folder) == os.path.join(state, "sessions") else None


def judge(case: Case, call: Call, cwd: str, route: str, env: dict[str, str], record: Record | None) -> list[Finding]:
    """`case` lends the facts about the machine. What we judged at a launch of ours still stands, by its `record`."""
    host = case.host._replace(project=project.around(cwd, case.host.home), env=env)
    try:
        given = list(scopes.from_flags(call, cwd, host.home))
        layers = [layer for layer in host.layers if layer.scope in MANAGED] + scopes.personal(
            host.project, host.config_dir, call
        )
    except BadConfig as error:
        return [
            Finding("session-unreadable", "unknown", f"Its settings cannot be read: {error}", "Start a new session.")
        ]
    layers += [layer._replace(scope="route") if record and layer.scope == "flag" else layer for layer in given]
    now = case._replace(host=host, call=call, kind=call.kind(host.claude.version), route=route)
    now = now._replace(settings=Settings(layers, host.claude.version))
    own: tuple[findings.Rule, ...] = (
        (prompts.scrub_forced,) if route == "background" else (direct.judge,) if route == "direct" else ()
    )
    found = plan.judge(now, *RULES, *own)
    said = {finding.message for finding in found}
    return findings.ordered(found + [old for old in (as_launched(record) if record else ()) if old.message not in said])


def as_launched(record: Record) -> list[Finding]:
    severity = record.verdict if record.verdict in findings.SEVERITIES else "unknown"
    return [Finding("started-open", severity, message, "Start a new session.") for message in record.exits]


def judge_job(case: Case, job: jobs.Job) -> list[Finding]:
    if not job.is_session:
        return [prompts.UNCOVERED["exec"]]
    claude = case.host.claude._replace(version=versions.parse(job.version) or case.host.claude.version)
    record = record_of(job.call, case.host.folders.state)
    env = {**case.host.env, **jobs.supervisor_environment(case.host.config_dir)}
    return judge(
        case._replace(host=case.host._replace(claude=claude)), job.call, job.cwd or "/", "background", env, record
    )


def judge_attach(case: Case) -> list[Finding]:
    return judge_meant(case.call, jobs.read_all(case.host.config_dir), partial(judge_job, case))


def judge_meant(call: Call, everything: list[jobs.Job], one: Callable[[jobs.Job], list[Finding]]) -> list[Finding]:
    """Every session that the argument of `attach` could mean."""
    wanted = jobs.named_in(call).lower()
    if not wanted:
        return []  # Claude Code prints its usage
    meant = [job for job in everything if job.id == wanted] or [
        job
        for job in everything
        if job.id.startswith(wanted) or wanted.startswith(job.id) or wanted in job.name.lower()
    ]
    if not meant:
        message = f"No background session matches {wanted}, so what it can reach is not known"
        fix = "`sbx-claude sbx ps` lists the sessions."
        return [Finding("session-unreadable", "unknown", message, fix, key="attach")]
    return [finding for job in meant for finding in one(job)]
