"""The vm route: all of Claude Code in a guest. The plan is made here on the host, and the guest needs no Python."""
