"""Checks of the machine: the programs, the sandbox, the supervisor and the engine."""

import os
from collections.abc import Iterator

from launcher import findings
from launcher.claude import variables, versions
from launcher.doctor import Check
from launcher.errors import Failure
from launcher.host import binary, process
from launcher.plan import Plan
from launcher.routes import background
from launcher.session import jobs


def claudes_on_path(plan: Plan) -> Iterator[Check]:
    host, used = plan.case.host, plan.case.host.claude
    yield Check(
        "claude",
        "pass" if used.version else "fail",
        f"Launches start {used.path}, version {versions.spell(used.version)}",
        "" if used.version else "Reinstall Claude Code.",
    )
    for path in process.on_path("claude", host.env):
        if binary.is_ours(path) or os.path.realpath(path) == os.path.realpath(used.path):
            continue
        if process.from_project(path, host.project.root, host.home):
            yield Check(
                "other-claude",
                "warn",
                f"{path} comes from the project, and is never run by the launcher",
                "Take it off PATH.",
            )
            continue
        other = binary.identify(path, host.env, host.folders.cache)
        what = f"version {versions.spell(other.version)}" if other else "which leads back to the launcher"
        differs = other is not None and other.version != used.version
        yield Check(
            "other-claude",
            "warn" if differs else "pass",
            f"Also on PATH: {path}, {what}",
            "Uninstall one of them." * differs,
        )


def security_fixes(plan: Plan) -> Iterator[Check]:
    if plan.case.host.claude.version and not any(finding.id == "old-version" for finding in plan.findings):
        yield Check("old-version", "pass", "This version has every security fix that the launcher knows of")


def sandbox(plan: Plan) -> Iterator[Check]:
    host = plan.case.host
    if host.sandbox.state == "ok":
        yield Check(
            "sandbox",
            "pass",
            "bubblewrap starts and socat is installed" if host.platform == "linux" else "The macOS sandbox starts",
        )
    else:
        status = "warn" if plan.route == "vm" else "fail"
        yield Check(
            "sandbox", status, f"The host's sandbox is {host.sandbox.state}: {host.sandbox.detail}", host.sandbox.fix
        )


def background_sessions(plan: Plan) -> Iterator[Check]:
    obstacles = [finding for finding in background.judge(plan.case.unrouted()) if finding.id == "background-disabled"]
    for finding in obstacles:
        yield Check("background", "warn", finding.message, finding.fix, finding.file, finding.key)
    if not obstacles:
        yield Check("background", "pass", "Background sessions are available")


def supervisor(plan: Plan) -> Iterator[Check]:
    host = plan.case.host
    theirs = jobs.supervisor_environment(host.config_dir)
    telling = (
        "ANTHROPIC_",
        "AWS_",
        "CLAUDE_CODE_USE_",
        variables.SCRUB,
        "PATH",
        "VIRTUAL_ENV",
        *plan.case.config.profile.env,
    )
    stale = sorted(
        name for name, value in theirs.items() if name.startswith(telling) and value != host.env.get(name, "0")
    )
    if stale:
        message = f"The running supervisor has other values for {', '.join(stale)}; sessions that bypass the launcher get them"
        yield Check("supervisor", "warn", message, "When no session needs it, run `claude daemon stop --any`.")
    else:
        yield Check(
            "supervisor", "pass", "The supervisor's environment is current" if theirs else "No supervisor is running"
        )


def engine(plan: Plan) -> Iterator[Check]:
    if not plan.guest:
        return
    from launcher.vm import lifecycle

    try:
        backend = lifecycle.connect(plan)
        backend.check()
        instances = backend.instances(plan.guest.name)
    except Failure as failure:
        yield Check(
            "vm-engine", "fail", str(failure), "Start or install the engine; a launch never falls back to the host."
        )
        return
    state = "running" if any(instances.values()) else "stopped" if instances else "made at the first launch"
    yield Check("vm-engine", "pass", f"{plan.guest.backend} answers; this project's guest is {state}")


def verdict(plan: Plan) -> Iterator[Check]:
    basis = f"measured {plan.measured}" if plan.measured else "by rules"
    status = {"contained": "pass", "partial": "warn"}.get(plan.verdict, "fail")
    fix = "See the findings below." * bool(findings.exits(plan.findings))
    yield Check("verdict", status, f"A launch here is {plan.verdict}, on the {plan.route} route ({basis})", fix)


CHECKS = (claudes_on_path, security_fixes, sandbox, background_sessions, supervisor, engine, verdict)
