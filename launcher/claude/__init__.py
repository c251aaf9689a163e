"""What we know about Claude Code, as tables. A new release should mean a changed row and a test."""
