"""Paths that commands can write or read although the verdict `contained` says they cannot."""

from collections.abc import Iterator

from launcher import paths
from launcher.case import Case, Grant, grants, read_denies, stores
from launcher.claude import locations
from launcher.findings import Finding
from launcher.findings.loosening import removal
from launcher.settings import REPOSITORY

TEMPORARY = ("/tmp", "/private/tmp")


def _fix(grant: Grant) -> str:
    return "Start in a project's own folder." if grant.key == "working directory" else removal(grant.layer, "that path")


def _too_wide(case: Case, grant: Grant, secrets: list[tuple[str, str]]) -> Finding | None:
    verb, shown = "read" if grant.access == "read" else "write", case.short(grant.path)
    if any(paths.within(home, grant.path) for home in (case.host.home, *case.host.homes)):
        message = f"Commands can {verb} {shown}, which covers the home folder"
        opens = ("credentials",) if grant.access == "read" else ("files", "credentials")
        return Finding("home-granted", "partial", message, _fix(grant), opens=opens)
    for name, store in secrets:
        if grant.access == "work" and store in case.host.key_files:
            continue  # a settings file in the project that holds the key: it is hidden, and the project is not at fault
        if paths.overlap(grant.path, store) and not (verb == "read" and grant.path.endswith(locations.PUBLIC_SUFFIXES)):
            message = f"Commands can {verb} {shown}, which opens {case.short(store)} ({name})"
            return Finding("store-granted", "partial", message, _fix(grant), opens=("credentials",))
    return None


def _undeclared(case: Case, grant: Grant, working: list[str]) -> Finding | None:
    scope = grant.layer.scope if grant.layer else ""
    if grant.access == "read" or scope in ("profile", "policy") or grant.path in TEMPORARY:
        return None
    if any(paths.within(grant.path, folder) for folder in working):
        return None
    fix = removal(grant.layer, "that path", otherwise="grant it in a profile")
    message = f"Commands can write {case.short(grant.path)}, outside the project"
    return Finding("write-granted", "partial", message, fix, opens=("files",))


def granted_paths(case: Case) -> Iterator[Finding]:
    host, every = case.host, list(grants(case))
    secrets = [(name, path) for name, places in stores(host).items() for path in places]
    # A repository does not get to choose its own working directories.
    working = [g.path for g in every if g.access == "work" and not (g.layer and g.layer.scope in REPOSITORY)]
    for grant in every:
        # The project is judged once, as a whole, however many rules name paths in it.
        if grant.access == "write" and paths.within(grant.path, host.project.root):
            continue
        if finding := _too_wide(case, grant, secrets) or _undeclared(case, grant, working):
            yield finding.at(grant.layer, grant.key)


def reopened_stores(case: Case) -> Iterator[Finding]:
    for name in case.config.profile.reopened:
        source = next(source for source in case.config.profile.sources if name in source.table.get("reopen", ()))
        message = f"Commands can read the {name} credentials"
        fix = "Remove it from `reopen`."
        finding = Finding("store-reopened", "partial", message, fix, source.file, "reopen", ("credentials",))
        yield finding._replace(declared=True, by_root=source.by_root)


def policy_reopened(case: Case) -> Iterator[Finding]:
    """A path that is both allowed and denied is readable, so an allowance could undo the policy's denial."""
    closed = [paths.fixed_part(path) for path in read_denies(case, ("policy",))]
    for grant in grants(case, every_rule=True) if closed else ():
        undoes = grant.access != "work" and any(paths.within(grant.path, path) for path in closed)
        if undoes and grant.layer and grant.layer.scope not in ("policy", "managed", "server"):
            message = f"This opens {case.short(grant.path)}, which {case.config.policy.file} closes"
            yield Finding(
                "policy-reopened", "partial", message, _fix(grant), grant.layer.file, grant.key, ("credentials",)
            )


def stores_visible(case: Case) -> Iterator[Finding]:
    closed, disk, opened = set(read_denies(case)), case.host.disk, case.config.profile.reopened
    for name, places in stores(case.host).items():
        for path in places if name not in opened else ():
            if paths.is_glob(path) and disk.exists(path):
                message = f"{case.short(path)} cannot be hidden: Claude Code takes its name for a pattern"
                yield Finding("store-visible", "partial", message, "Rename the folder.", opens=("credentials",))
            elif path not in closed and disk.exists(path) and not any(paths.within(path, shut) for shut in closed):
                message, fix = f"Nothing hides {case.short(path)} ({name})", "Start the session with sbx-claude."
                key = "sandbox.filesystem.denyRead"
                yield Finding("store-visible", "partial", message, fix, key=key, opens=("credentials",))


RULES = (granted_paths, reopened_stores, policy_reopened, stores_visible)
