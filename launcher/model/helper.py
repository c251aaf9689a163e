"""A hook, MCP server, status line or the like, as a fact about the host."""

from typing import NamedTuple


class Helper(NamedTuple):
    """A program that Claude Code starts by itself, outside its sandbox."""

    kind: str
    command: str  # as a line of shell
    file: str
    key: str
    wrapped: bool = True  # Claude Code starts it through the shell prefix
    server: str = ""  # an MCP or language server's name
    argv: tuple[str, ...] = ()
    name: str = ""
    tie: str = ""  # what lets it run the project's code
