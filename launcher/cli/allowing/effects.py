"""What grants would do to a launch here, worked out before anything is written."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from launcher.base import paths
from launcher.claude import keys as claude_keys
from launcher.claude.settings import MANAGED
from launcher.cli import gate
from launcher.cli.launch import host_facts
from launcher.config import profiles
from launcher.config.editing import Grant
from launcher.features import loopback
from launcher.features.ports import feature as ports
from launcher.host.gather import Workspace
from launcher.model import grants
from launcher.model.launch import Launch
from launcher.model.plan import Plan
from launcher.routes import planner

ADMINISTRATORS = (*MANAGED, "policy")


def plan_with(workspace: Workspace, before: Plan, grants: Sequence[Grant], file: str) -> Plan:
    launch = before.launch
    profile = launch.config.profile
    sources = [*(profiles.Source(file, grant.table) for grant in grants), *profile.sources]
    folded = profiles.fold(profile.name, sources, launch.host.home)
    granted = {key: getattr(folded, key) for key in ("sources", "pass_env", "ports", "tokens", "signing")}
    helpers = {**folded.helpers, "enclose": profile.helpers.get("enclose")}  # which has the policy's floor in it
    config = launch.config._replace(profile=profile._replace(helpers=helpers, **granted))
    return planner.make(host_facts(workspace, config, launch.user_args), config, launch.user_args)


def covers(pattern: object, host: str) -> bool:
    """Whether an entry of a list of domains, with or without a port, covers a host that may have one."""
    return any(fnmatchcase(name, str(pattern)) for name in (host, host.partition(":")[0], f"{host}:443"))


def _forbidding(launch: Launch, grant: Grant) -> Iterator[str]:
    policy = launch.config.policy
    if not policy.lets(grant.kind):
        yield f"{policy.file} lets users grant {'only ' + ', '.join(policy.grants) if policy.grants else 'nothing'}"
    hosts = grant.token["hosts"] if grant.token else [str(grant.value)] * (grant.kind == "domain")
    for entry, layer in launch.settings.entries("sandbox.network.deniedDomains"):
        if any(covers(entry, host) for host in hosts):
            yield f"{layer.file} has {entry} in deniedDomains"
    locked, lock = launch.settings.winner(loopback.MANAGED_HOSTS)
    theirs = [entry for entry, layer in launch.settings.entries(claude_keys.DOMAINS) if layer.scope in MANAGED]
    if locked and lock and not all(any(covers(entry, host) for entry in theirs) for host in hosts):
        yield f"{lock.file} allows only its own hosts"
    if grant.kind in ("serve", "reach") and (reason := ports.why_closed(launch, grant.kind, int(grant.value))):
        yield reason
    if grant.kind == "signing" and (reason := loopback.why_closed(launch)):
        yield reason
    if grant.kind in ("read", "write"):
        path = paths.expand(str(grant.value), launch.host.home)
        closed = [each for each, by in grants.denials(launch) if by.scope in ADMINISTRATORS]
        protected = grants.listed(launch, "protect") if grant.kind == "write" else ()
        closed += [
            paths.absolute(each, launch.host.home, by.root) for each, _, by in protected if by.scope in ADMINISTRATORS
        ]
        yield from (f"an administrator has closed {launch.short(each)}" for each in closed if paths.within(path, each))


def objection(before: Plan, after: Plan, grants: Sequence[Grant]) -> str:
    for grant in grants:
        if reason := next(_forbidding(before.launch, grant), None):
            return f"cannot allow {grant}: {reason}. {before.launch.config.policy.help}".rstrip()
    if gate.action(after) == "refuse" != gate.action(before):
        return f"with that grant, a launch here would be {gate.refusal(after)}"
    return ""
