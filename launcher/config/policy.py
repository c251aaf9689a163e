"""The machine's policy: a floor under every profile."""

import os

from launcher.base.errors import BadConfig
from launcher.base.files import Table
from launcher.base.lean_typing import NamedTuple
from launcher.base.names import ROUTES, Platform, RouteName
from launcher.base.paths import Folders
from launcher.claude import versions
from launcher.config import keys


class Policy(NamedTuple):
    file: str = ""
    default_profile: str | None = None
    allowed_profiles: list[str] | None = None
    allowed_routes: tuple[RouteName, ...] = ROUTES
    on_uncontained: str = "warn"
    min_version: versions.Version = ()
    require_verified: bool = False
    help: str = ""
    settings: Table | None = None
    base_profile: str | None = None
    grants: list[str] | None = None
    home: str = "open"
    hide_env: str = "never"
    helpers: Table | None = None

    def allows(self, profile: str) -> bool:
        return self.allowed_profiles is None or profile in self.allowed_profiles


def load(folders: Folders, platform: Platform) -> Policy:
    path = os.path.join(folders.system, "policy.toml")
    content = keys.read(path)
    if content is None:
        if os.path.islink(path):
            raise BadConfig(path, "is a link to a file that does not exist")
        return Policy()
    if not keys.only_root_can_change(path):
        raise BadConfig(path, "it or its folder can be changed by others than root; `chown root` and `chmod go-w` both")
    table = keys.parse(content, path, keys.POLICY, platform)
    table["min_version"] = versions.parse(table.get("min_version", "")) or ()
    table["allowed_routes"] = tuple(table.get("allowed_routes", ROUTES))
    policy = Policy(path, **table)
    if policy.default_profile and not policy.allows(policy.default_profile):
        raise BadConfig(path, "is not among allowed_profiles", "default_profile")
    return policy
