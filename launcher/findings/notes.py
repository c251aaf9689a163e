"""What is worth knowing and leaves the verdict as it is."""

from collections.abc import Iterator

from launcher import shapes
from launcher.case import Case
from launcher.claude import schema, variables, versions
from launcher.findings import Finding
from launcher.settings import MANAGED, OURS, REPOSITORY, Layer


def _written(case: Case) -> Iterator[Layer]:
    """The layers that people wrote. The default profile's switches are ours, and harmless where they do nothing."""
    built_in = case.config.profile.sources[-1].file
    return (layer for layer in case.settings.layers if layer.scope != "route" and layer.file != built_in)


def version(case: Case) -> Iterator[Finding]:
    found = case.host.claude.version
    if not found:
        return
    if lacking := [fix for since, fix in versions.SECURITY_FIXES.items() if found < since]:
        message = f"{versions.spell(found)} lacks these fixes: {'; '.join(lacking)}"
        yield Finding("old-version", "note", message, "Run `claude update`.", case.host.claude.path)
    if not versions.OLDEST_TESTED <= found <= versions.NEWEST_TESTED:
        severity = "note" if found > versions.NEWEST_TESTED else "unknown"
        message = f"The rules were not tested on {versions.spell(found)}"
        fix = "Measure it with `sbx-claude sbx verify`." if severity == "note" else "Run `claude update`."
        yield Finding("untested-version", severity, message, fix, case.host.claude.path)


def rejected_files(case: Case) -> Iterator[Finding]:
    for layer in case.settings.layers:
        if layer.rejected and layer.scope not in MANAGED:
            message = (
                f"Claude Code will reject this file: {layer.rejected.key or 'it'} must be {layer.rejected.expected}"
            )
            yield Finding("settings-rejected", "note", message, "Mend the file.").at(layer, layer.rejected.key)


def _unknown_keys(layer: Layer) -> list[str]:
    return [problem.key for problem in shapes.problems(layer.data, schema.SETTINGS) if not problem.expected]


def unknown_keys(case: Case) -> Iterator[Finding]:
    for layer in _written(case):
        for key in case.host.disk.once_for(layer, _unknown_keys):
            message = f"{key} is not a setting of {versions.spell(versions.NEWEST_TESTED)}"
            yield Finding("unknown-key", "note", message, "Check its spelling and its place.").at(layer, key)


def newer_keys(case: Case) -> Iterator[Finding]:
    found = case.host.claude.version
    for layer in _written(case):
        for key, since in versions.KEY_SINCE.items():
            if found and found < since and shapes.lookup(layer.data, key) is not None:
                message = f"{key} needs {versions.spell(since)}, so {versions.spell(found)} ignores it"
                yield Finding("key-too-new", "note", message, "Run `claude update`.").at(layer, key)


def ignored_keys(case: Case) -> Iterator[Finding]:
    keys = (*schema.MANAGED_ONLY, *schema.NOT_FROM_REPOSITORY, *schema.STRICT_IGNORES, "permissions.defaultMode")
    for layer in _written(case):
        for key in keys:
            if not shapes.lookup(layer.data, key):
                continue
            if case.settings.ignores(layer, key):
                fix = "Move it to a profile or to the user's settings."
                if key in schema.MANAGED_ONLY:
                    fix = "Move it to managed settings."
                elif key == schema.DOMAINS:
                    fix = "Approve the domains with `sbx-claude sbx trust`."
                where = "a repository's settings" if layer.scope in REPOSITORY else "this file"
                yield Finding("key-ignored", "note", f"{key} is ignored in {where}", fix).at(layer, key)
            elif case.scrubbed and key in schema.IGNORED_UNDER_SCRUB:
                fix = "Use the background route if it is needed."
                yield Finding("key-ignored", "note", f"{key} is ignored on the scrub route", fix).at(layer, key)


def overridden_keys(case: Case) -> Iterator[Finding]:
    loose = {key: row[0] for key, row in schema.LOOSE_SCALARS.items()} | {k: not v for k, v in schema.STRICT.items()}
    for key, value in loose.items():
        winner, top = case.settings.winner(key)
        for found, layer in case.settings.everywhere(key):
            if found == value != winner and top and top.scope in OURS and layer.scope != "route":
                message = f"{key} would loosen the sandbox, and {top.file} overrides it"
                yield Finding("key-overridden", "note", message, "Set it in a profile if it is needed.").at(layer, key)


def own_login(case: Case) -> Iterator[Finding]:
    if variables.CONFIG_DIR in case.config.profile.env:
        message = f"This profile uses {case.short(case.host.config_dir)}, which has its own login, history and settings"
        file = case.config.profile.source_of("env").file
        yield Finding(
            "own-login", "note", message, "Log in once under this profile.", file, f"env.{variables.CONFIG_DIR}"
        )


def untrusted_repository(case: Case) -> Iterator[Finding]:
    if case.config.repository and (keys := ", ".join(case.config.withheld)):
        message, fix = f"The repository's profile is applied without {keys}", "Review it with `sbx-claude sbx trust`."
        yield Finding("repository-untrusted", "note", message, fix, case.config.repository.file, keys)


def project_runs_later(case: Case) -> Iterator[Finding]:
    message = "Commands can edit project files that the host may later run, such as .envrc, a Makefile or a test"
    yield Finding("project-runs-later", "note", message, "Read the diff before running them outside the sandbox.")


def store_replaced(case: Case) -> Iterator[Finding]:
    """bubblewrap hides a file by mounting over it, and the mount goes with the file. A hidden folder stays hidden."""
    if case.host.platform == "linux":
        message = (
            "A credential file that is created or replaced while a command runs, as Claude Code's own login can be, "
            "may be readable by that command"
        )
        fix = (
            "Stop long-running commands before you log in to a tool; the vm route keeps the host's files out of reach."
        )
        yield Finding("store-replaced", "note", message, fix)


RULES = (
    version,
    rejected_files,
    unknown_keys,
    newer_keys,
    ignored_keys,
    overridden_keys,
    own_login,
    untrusted_repository,
    project_runs_later,
    store_replaced,
)
