"""Paths that commands can write or read although the verdict `contained` says they cannot."""

from collections.abc import Iterator

from launcher.base import paths
from launcher.base.names import Promise
from launcher.claude import locations
from launcher.claude.settings import REPOSITORY
from launcher.model.access import Grant, grants, listed, read_denies, stores, visible_stores
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.rules.loosening import removal

TEMPORARY = ("/tmp", "/private/tmp")


def _fix(grant: Grant) -> str:
    return "Start in a project's own folder." if grant.key == "working directory" else removal(grant.layer, "that path")


def _too_wide(launch: Launch, grant: Grant, secrets: list[tuple[str, str]]) -> Finding | None:
    verb, shown = "read" if grant.access == "read" else "write", launch.short(grant.path)
    if any(paths.within(home, grant.path) for home in (launch.host.home, *launch.host.homes)):
        message = f"Commands can {verb} {shown}, which covers the home folder"
        opens: tuple[Promise, ...] = ("credentials",) if grant.access == "read" else ("files", "credentials")
        return Finding("home-granted", "partial", message, _fix(grant), opens=opens)
    for name, store in secrets:
        if grant.access == "work" and store in launch.host.key_files:
            continue  # a settings file in the project that holds the key: it is hidden, and the project is not at fault
        if paths.overlap(grant.path, store) and not (verb == "read" and grant.path.endswith(locations.PUBLIC_SUFFIXES)):
            message = f"Commands can {verb} {shown}, which opens {launch.short(store)} ({name})"
            return Finding("store-granted", "partial", message, _fix(grant), opens=("credentials",))
    return None


def _undeclared(launch: Launch, grant: Grant, working: list[str]) -> Finding | None:
    scope = grant.layer.scope if grant.layer else ""
    if grant.access == "read" or scope in ("profile", "policy") or grant.path in TEMPORARY:
        return None
    if any(paths.within(grant.path, folder) for folder in working):
        return None
    fix = removal(grant.layer, "that path", otherwise="grant it in a profile")
    message = f"Commands can write {launch.short(grant.path)}, outside the project"
    return Finding("write-granted", "partial", message, fix, opens=("files",))


def granted_paths(launch: Launch) -> Iterator[Finding]:
    host, every = launch.host, list(grants(launch))
    secrets = [(name, path) for name, places in stores(host).items() for path in places]
    # A repository does not get to choose its own working directories.
    working = [g.path for g in every if g.access == "work" and not (g.layer and g.layer.scope in REPOSITORY)]
    for grant in every:
        # The project is judged once, as a whole, however many rules name paths in it.
        if grant.access == "write" and paths.within(grant.path, host.project.root):
            continue
        if finding := _too_wide(launch, grant, secrets) or _undeclared(launch, grant, working):
            yield finding.at(grant.layer, grant.key)


def reopened_stores(launch: Launch) -> Iterator[Finding]:
    for name in () if launch.host.is_guest else launch.config.profile.reopened:
        source = next(source for source in launch.config.profile.sources if name in source.table.get("reopen", ()))
        message = f"Commands can read the {name} credentials"
        fix = "Remove it from `reopen`."
        finding = Finding("store-reopened", "partial", message, fix, source.file, "reopen", ("credentials",))
        yield finding._replace(declared=True, by_root=source.by_root)


def policy_reopened(launch: Launch) -> Iterator[Finding]:
    """A path that is both allowed and denied is readable, so an allowance could undo the policy's denial."""
    closed = [paths.fixed_part(path) for path in read_denies(launch, ("policy",))]
    for grant in grants(launch, every_rule=True) if closed else ():
        undoes = grant.access != "work" and any(paths.within(grant.path, path) for path in closed)
        if undoes and grant.layer and grant.layer.scope not in ("policy", "managed", "server"):
            message = f"This opens {launch.short(grant.path)}, which {launch.config.policy.file} closes"
            yield Finding(
                "policy-reopened", "partial", message, _fix(grant), grant.layer.file, grant.key, ("credentials",)
            )


def stores_visible(launch: Launch) -> Iterator[Finding]:
    reopened = [path for path, _, layer in listed(launch, "read") if layer.scope == "route"]
    for name, path in visible_stores(launch):
        if path in reopened:
            continue
        message, fix = f"Nothing hides {launch.short(path)} ({name})", "Start the session with sbx-claude."
        if paths.is_glob(path):
            message = f"{launch.short(path)} cannot be hidden: Claude Code takes its name for a pattern"
            fix = "Rename the folder."
        yield Finding("store-visible", "partial", message, fix, "", "sandbox.filesystem.denyRead", ("credentials",))
