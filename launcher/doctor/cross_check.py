"""Our merge of the settings, against what `claude sandbox status` resolves."""

from collections.abc import Iterator

from launcher.base import files, process
from launcher.claude import variables, versions
from launcher.doctor import Check
from launcher.model.plan import Plan
from launcher.run import service, session, tidy


def _ask(plan: Plan) -> process.Result:
    # Under the scrub variable even this leaves placeholders. It is turned off, and recorded in case managed settings insist.
    plan = plan._replace(start="replace").with_settings({"env": {variables.SCRUB: "0"}})
    host, args = plan.launch.host, plan.launch.args
    sources = [f"--setting-sources={named}" for named in args.values("--setting-sources")[-1:]]
    argv = [host.claude.path, *sources, "--settings", args.last("--settings") or "", "sandbox", "status"]
    try:
        with service.tidying_if_killed(host.folders.state):
            record = session.write(plan)
            try:
                return process.capture(argv, plan.environment)
            finally:
                tidy.finish(record)
    except OSError as error:
        return process.Result(1, b"", f"{error.filename}: {error.strerror}")


def run(plan: Plan) -> Iterator[Check]:
    if plan.launch.settings.version < versions.OLDEST_TESTED or not plan.configured:
        message = "This set-up cannot be checked against `claude sandbox status`"
        yield Check("cross-check", "warn", message, "Mend the failures above, or update.")
        return
    result = _ask(plan)
    status = files.as_table(result.output.strip().rpartition(b"\n")[2])
    theirs = (status.get("enabled"), status.get("enabled") and status.get("strictMode"))
    ours = [
        (enabled, enabled and settings.value("sandbox.allowUnsandboxedCommands") is False)
        for settings in plan.launch.settings.tiers()
        for enabled in [settings.value("sandbox.enabled") is True]
    ]
    if "strictMode" not in status:
        message = f"`claude sandbox status` gave no answer: {result.complaint}"
        yield Check("cross-check", "warn", message, "Run `sbx-claude sbx verify`.")
    elif theirs in ours:
        yield Check("cross-check", "pass", "`claude sandbox status` agrees with our reading of the settings")
    else:
        sources = f"from {status.get('enabledSource')} and {status.get('strictModeSource')}"
        message = f"Claude Code resolves (enabled, strict) to {theirs} {sources}; we read {ours[0]}"
        yield Check("cross-check", "fail", message, "Do not rely on the verdict until `sbx-claude sbx verify` passes.")
