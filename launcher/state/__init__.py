"""The files that we store. docs/architecture.md has their formats."""
