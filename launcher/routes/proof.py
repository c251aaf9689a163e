"""What the final command line and the merged settings show of the sandbox. It relies on no rule."""

from collections.abc import Callable

from launcher.base.names import PROMISES, Promise
from launcher.claude import arguments, keys
from launcher.claude.arguments import ClaudeArgs
from launcher.model import access, environment, helpers
from launcher.model.launch import Launch
from launcher.model.plan import Plan


def final_args(plan: Plan) -> ClaudeArgs:
    return arguments.parse(plan.argv[1:])


def _is_strict(launch: Launch) -> bool:
    switches = ("sandbox.enabled", "sandbox.allowUnsandboxedCommands")
    return launch.host.sandbox.state == "ok" and all(launch.settings.value(k) is keys.KEYS[k].tight for k in switches)


def _home_is_hidden(launch: Launch) -> bool:
    """It is denied whole, or each dot entry is denied or shown by name."""
    host, closed = launch.host, access.read_denies(launch)
    if launch.config.profile.home == "open" or host.home in closed:
        return True
    judged = closed.union(path for path, *_ in access.listed(launch, "read")).union(host.disk.links(host.home))
    return judged.issuperset(entry for entry in host.disk.entries(host.home) or () if "/." in entry[len(host.home) :])


def _kept(launch: Launch) -> set[Promise]:
    broken = {part for key, *_ in access.loosened(launch) for part in keys.KEYS[key].opens}
    secrets = environment.secrets(launch) if environment.hides_secrets(launch) else []
    if (
        any(access.visible_stores(launch))
        or not _home_is_hidden(launch)
        or set(secrets) - set(environment.hidden(launch))
    ):
        broken.add("credentials")
    if helpers.open_ones(launch):
        broken.add("network")
    if environment.key_is_visible(launch):
        broken.add("key")
    return set(PROMISES) - broken


def sandbox(plan: Plan, holds_prompt: Callable[[Launch], bool], fenced: bool = False) -> set[Promise] | None:
    """`holds_prompt` is the route's own reason why `!` is in the sandbox. The scrub variable needs a fence."""
    launch, tiers = plan.launch, plan.launch.tiers()
    delivered = final_args(plan).values("--settings")[-1:] == launch.args.values("--settings")[-1:]
    if not delivered or not all(_is_strict(tier) and holds_prompt(tier) for tier in tiers):
        return None
    kept = set.intersection(*map(_kept, tiers))
    return kept if fenced or not any(tier.scrubbed for tier in tiers) else kept - {"files"}
