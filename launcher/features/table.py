"""The features of a launch. Their prologues run in this order."""

from launcher.features import briefing, prefix
from launcher.features.doors import feature as doors
from launcher.features.git import feature as git
from launcher.features.guard import feature as guard
from launcher.features.helpers import feature as helpers
from launcher.features.toolchains import feature as toolchains

FEATURES = (
    prefix.FEATURE,
    guard.FEATURE,
    helpers.FEATURE,
    toolchains.FEATURE,
    git.FEATURE,
    doors.FEATURE,
    briefing.FEATURE,
)
