"""Grants that users have given themselves, in whatever file, and that the policy's `grants` does not let them."""

from collections.abc import Iterator
from typing import NamedTuple

from launcher.base import paths, shapes
from launcher.base.paths import shipped
from launcher.claude.settings import MANAGED, Layer
from launcher.config import keys
from launcher.model import grants
from launcher.model.launch import Launch
from launcher.rules.paths_opened import TEMPORARY

# A profile's keys that give a kind of grant, besides those that `sbx allow` writes.
ALSO = {"reopen": "read", "vm.mounts": "read"}
# At its loosest, each of these gives every grant of a kind at once.
WHOLESALE = {"home": "read", "hide_env": "env", "helpers.enclose": "helper"}


class Given(NamedTuple):
    kind: str
    what: object
    file: str
    key: str
    by_root: bool


def _in_profiles(launch: Launch) -> Iterator[Given]:
    profile = launch.config.profile
    kinds = {
        key: kind for kind, found in keys.GRANTS.items() for key in found if not key.startswith("settings.")
    } | ALSO
    for file, table, by_root in profile.sources:
        for key, kind in kinds.items():
            value = shapes.lookup(table, key)
            for what in value if isinstance(value, list | dict) else [key] * bool(value):
                writes = key == "vm.mounts" and what.endswith(":rw")
                yield Given("write" if writes else kind, what, file, key, by_root)
        for name, token in table.get("tokens", {}).items():
            yield from (Given("domain", host, file, f"tokens.{name}.hosts", by_root) for host in token.get("hosts", ()))
        for key, kind in WHOLESALE.items():
            if shapes.lookup(table, key) == shapes.lookup(profile._asdict(), key) == keys.LEVELS[key][0]:
                yield Given(kind, "everything", file, key, by_root)


def _in_settings(launch: Launch) -> Iterator[tuple[str, object, str, Layer]]:
    root = launch.host.project.root
    yield from (("domain", *found) for found in grants.domains(launch))
    # Without a layer it is a working directory of this one launch, which `cd` could as well have chosen.
    for grant in grants.of(launch):
        if grant.layer and not any(paths.within(grant.path, folder) for folder in (root, *TEMPORARY)):
            yield "read" if grant.access == "read" else "write", launch.short(grant.path), grant.key, grant.layer


def refusal(launch: Launch) -> str:
    """No flag of ours can take an entry out of Claude Code's own lists, so the launch is refused instead."""
    policy, built_in = launch.config.policy, shipped("profiles")
    given = list(_in_profiles(launch))
    for kind, what, key, layer in _in_settings(launch):
        given.append(Given(kind, what, layer.file, key, layer.by_root or layer.scope in MANAGED))
    theirs = [(each.kind, each.what) for each in given if each.by_root or paths.within(each.file, built_in)]
    for kind, what, file, key, _ in given:
        if not policy.lets(kind) and (kind, what) not in theirs:
            lets = f"only {', '.join(policy.grants)}" if policy.grants else "nothing"
            return f"{launch.short(file)}: {key} grants {kind} {what}, and {policy.file} lets users grant {lets}; remove it"
    return ""
