"""Our merge of the settings, against what `claude sandbox status` resolves."""

from collections.abc import Iterator

from launcher import files, plan
from launcher.claude import variables, versions
from launcher.doctor import Check
from launcher.host import process
from launcher.plan import Plan
from launcher.session import start, tidy


def _ask(made: Plan) -> process.Result:
    # Under the scrub variable even this leaves placeholders. It is turned off, and recorded in case managed settings insist.
    made = plan.with_setting(made._replace(inner=None), f"env.{variables.SCRUB}", "0")
    host = made.case.host
    with tidy.watching(host.folders.state):
        record = start.register(made, made.settings)
        try:
            flags = [f"--setting-sources={sources}" for sources in made.case.call.values("--setting-sources")[-1:]]
            argv = [
                host.claude.path,
                *flags,
                "--settings",
                made.case.call.last("--settings") or "",
                "sandbox",
                "status",
            ]
            return process.capture(argv, start.environment(made))
        finally:
            tidy.finish(record)


def run(made: Plan) -> Iterator[Check]:
    if (made.case.host.claude.version or ()) < versions.SANDBOX_STATUS or not made.configured or made.failure:
        yield Check(
            "cross-check",
            "warn",
            "This set-up cannot be checked against `claude sandbox status`",
            "Mend the failures above, or update.",
        )
        return
    try:
        result = _ask(made)
    except OSError as error:
        result = process.Result(1, b"", f"{error.filename}: {error.strerror}")
    status = files.as_table(result.output.strip().rpartition(b"\n")[2])
    theirs = (status.get("enabled"), status.get("enabled") and status.get("strictMode"))
    ours = [
        (enabled, enabled and tier.settings.value("sandbox.allowUnsandboxedCommands") is False)
        for tier in plan.tiers(made.case)
        for enabled in [tier.settings.value("sandbox.enabled") is True]
    ]
    if "strictMode" not in status:
        yield Check(
            "cross-check",
            "warn",
            f"`claude sandbox status` gave no answer: {result.complaint}",
            "Run `sbx-claude sbx verify`.",
        )
    elif theirs in ours:
        yield Check("cross-check", "pass", "`claude sandbox status` agrees with our reading of the settings")
    else:
        sources = f"from {status.get('enabledSource')} and {status.get('strictModeSource')}"
        message = f"Claude Code resolves (enabled, strict) to {theirs} {sources}; we read {ours[0]}"
        yield Check("cross-check", "fail", message, "Do not rely on the verdict until `sbx-claude sbx verify` passes.")
