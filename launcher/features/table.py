"""The features of a launch. Their prologues run in this order."""

from launcher.features import briefing, live, prefix, tokens
from launcher.features.git import feature as git
from launcher.features.guard import feature as guard
from launcher.features.helpers import feature as helpers
from launcher.features.ports import feature as ports
from launcher.features.signing import feature as signing
from launcher.features.toolchains import feature as toolchains

FEATURES = (
    prefix.FEATURE,
    guard.FEATURE,
    helpers.FEATURE,
    toolchains.FEATURE,
    git.FEATURE,
    ports.FEATURE,
    tokens.FEATURE,
    signing.FEATURE,
    live.FEATURE,
    briefing.FEATURE,
)
