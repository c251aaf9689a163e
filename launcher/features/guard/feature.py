"""What the guard adds to a launch."""

from launcher.model.feature import Feature

FEATURE = Feature()
