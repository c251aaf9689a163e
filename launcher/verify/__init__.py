"""`sbx verify`: measure containment on the real binary."""
