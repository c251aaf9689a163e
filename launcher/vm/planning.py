"""Plan a launch in a guest: a Linux launch on facts that describe the guest, judged from the host's side."""

import os
from collections.abc import Iterator

from launcher import arguments, findings, paths, plan, shapes
from launcher.arguments import Call
from launcher.case import Case, grants
from launcher.claude import variables
from launcher.errors import Failure, Unavailable
from launcher.findings import Finding, machine
from launcher.host.facts import Binary, Disk, Host, Sandbox
from launcher.plan import Plan
from launcher.settings import Layer
from launcher.vm import backends, carry, guest
from launcher.vm.guest import Guest

# The guest's sandbox has nothing to say about these, and the host's plan says them or has no need to.
NOT_FROM_INSIDE = ("route-cost", "project-runs-later", "own-login", "bang-unsandboxed", "store-reopened")
OPEN_INSIDE = Finding(
    "guest-open",
    "partial",
    "In the guest: no route sandboxes `!`, so it has the guest's network and key",
    "See `sbx-claude sbx doctor`.",
    opens=("credentials", "key", "network"),
)


class GuestDisk(Disk):
    """The guest as a plan needs it: the shares, and nothing else that a fence would have to list."""

    def __init__(self, hosts: Disk, described: Guest) -> None:
        super().__init__()
        self._hosts, self._shares = hosts, [mount.path for mount in described.shares]

    def _is_shared(self, path: str) -> bool:
        return any(paths.within(path, share) for share in self._shares)

    def real(self, path: str) -> str:
        return self._hosts.real(path) if self._is_shared(path) else path

    def exists(self, path: str) -> bool:
        return self._is_shared(path) and self._hosts.exists(path)


def _inside(case: Case, described: Guest) -> Host:
    host = case.host
    config_dir = f"{guest.HOME}/.claude"
    own = {
        "managed": (guest.MANAGED, described.managed),
        "user": (f"{config_dir}/settings.json", carry.user_settings(case)),
    }
    # A finding about carried settings names the host's file, which is the one to edit.
    sources = {layer.scope: layer.file for layer in reversed(host.layers)}
    layers = [layer for layer in host.layers if layer.scope not in own]
    layers += [Layer(scope, sources[scope], data, os.path.dirname(file)) for scope, (file, data) in own.items() if data]
    holders = [
        file for file, data in own.values() if any(shapes.lookup(data, f"env.{name}") for name in variables.MODEL_KEYS)
    ]
    version, sandbox = host.guest or (host.claude.version, Sandbox())
    return host._replace(
        platform="linux",
        env={**carry.environment(case), "HOME": guest.HOME},
        folders=paths.Folders(guest.HOME, f"{guest.RUNTIME}/config", guest.RUNTIME, guest.RUNTIME),
        claude=Binary("claude", version),
        sandbox=sandbox,
        config_dir=config_dir,
        session=f"{guest.SESSIONS}/{os.path.basename(host.session)}",
        disk=GuestDisk(host.disk, described),
        layers=tuple(layers),
        homes=(),
        key_files=(*holders, *(file for file in host.key_files if paths.within(file, host.project.root))),
        temp="/tmp/claude",
        windows_policy=False,
    )


def _enclosed(finding: Finding) -> Finding:
    """Whatever gets past the guest's sandbox is still in the guest, with its network and its key."""
    if finding.severity == "note":
        return finding
    opens = tuple(part for part in finding.opens or findings.EVERYTHING if part != "files") or ("key",)
    return finding._replace(severity="partial", message=f"In the guest: {finding.message}", opens=opens)


def _about_the_guest(case: Case, described: Guest) -> Iterator[Finding]:
    kind = backends.kind(described.backend)
    writable = [
        path for path in guest.host_run_folders(case) + guest.host_run_files(case) if path not in described.protected
    ]
    writable += [path for path in described.protected if not kind.can_protect(path, case.host.disk)]
    names = ", ".join(dict.fromkeys(os.path.relpath(path, case.host.project.root) for path in writable))
    message = f"Hooks, MCP servers and file tools in the guest can write what the host later runs: {names}, and any other project file"
    yield Finding("guest-writable", "note", message, "Read the diff before running the project on the host.")
    if kind.limits:
        fix = "Choose another [vm] backend if that matters."
        yield Finding("guest-limits", "note", f"With {described.backend}: {kind.limits}", fix)


def _shared_stores(case: Case, described: Guest) -> Iterator[Finding]:
    source = case.config.profile.source_of("vm")
    for name, path in guest.shared_stores(case, described.shares):
        if path not in case.host.key_files:
            message, fix = f"The guest is given {case.short(path)} ({name})", "Share a narrower folder."
            named = any(paths.overlap(path, m.path) and m.path != case.host.project.root for m in described.shares)
            finding = Finding("store-granted", "partial", message, fix, source.file, "vm.mounts", ("credentials",))
            yield finding._replace(declared=named, by_root=source.by_root)


def _check_directories(case: Case, described: Guest) -> None:
    for grant in grants(case):
        if grant.key == "--add-dir" and not any(paths.within(grant.path, mount.path) for mount in described.shares):
            raise Unavailable(f"--add-dir {grant.path} is not shared with the guest; add it to [vm] mounts")


def _inner_plan(case: Case, described: Guest, users: Call) -> Plan:
    host, config = _inside(case, described), case.config
    rw = [mount.path for mount in described.shares if mount.writable and mount.path != host.project.root]
    if extra := [path for path in rw if path != host.project.common_dir]:
        host = host._replace(
            layers=(*host.layers, Layer("profile", "vm.mounts", shapes.nest("sandbox.filesystem.allowWrite", extra)))
        )
    env = {name: value for name, value in config.profile.env.items() if name != variables.CONFIG_DIR}
    profile = config.profile._replace(route="background" if case.kind == "attach" else "auto", env=env, vm={})
    config = config._replace(
        profile=profile, policy=config.policy._replace(allowed_routes=("scrub", "background", "direct"))
    )
    inner = plan.make(host, config, arguments.call([]) if case.kind == "attach" else users)
    # Where bubblewrap cannot start, every command would fail; the guest alone then has to do.
    return inner if host.sandbox.state == "ok" else plan.with_setting(inner, "sandbox.enabled", False)


def plan_guest(base: Case, users: Call, why: str) -> Plan:
    case = base._replace(route="vm")
    try:
        described = guest.describe(case, carry.managed_settings(case))
        _check_directories(case, described)
    except Failure as failure:
        # `explain` and `doctor` still have to work; a launch raises it.
        finding = Finding("vm-unavailable", "unknown", str(failure), "See `sbx-claude sbx doctor`.")
        return Plan(case, why, (finding,), failure=failure)
    inner = _inner_plan(case, described, users)
    found = [_enclosed(finding) for finding in inner.findings if finding.id not in NOT_FROM_INSIDE]
    if inner.verdict == "uncontained" and not findings.exits(found):
        found.append(OPEN_INSIDE)
    on_host = plan.judge(case, machine.managed_unreadable, machine.policy_helper, machine.windows_policy)
    on_host += (*_about_the_guest(case, described), *_shared_stores(case, described))
    if not described.options.get("image"):
        on_host += machine.version_unknown(case)
    why += f"; {described.backend} runs it, with the {inner.route} route inside"
    return Plan(case, why, inner=inner, guest=described).adding(*found, *on_host)
