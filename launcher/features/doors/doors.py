"""What `sbx explain` asks about ports and tokens."""

from launcher.features.ports.feature import opened as ports
from launcher.features.tokens.feature import listed as tokens

__all__ = ["ports", "tokens"]
