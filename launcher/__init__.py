"""Start Claude Code with its `!` prompt contained, or warn first. docs/architecture.md is the map."""
