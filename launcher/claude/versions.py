"""The releases at which Claude Code's behaviour changed."""

Version = tuple[int, ...]

OLDEST_TESTED = (2, 1, 236)
NEWEST_TESTED = (2, 1, 358)
SANDBOX_STATUS = (2, 1, 259)
AUTO_IS_DEFAULT = (2, 1, 283)
BANG_LEAVES_SANDBOX = (2, 1, 260)
BACKGROUND_ASKS_FOR_TRUST = (2, 1, 314)  # the first build on which this was measured

# Under strict mode, the release from which a repository's settings cannot loosen each key.
REPOSITORY_IGNORED = {"sandbox.excludedCommands": (2, 1, 282), "sandbox.filesystem.allowWrite": (2, 1, 285)}
REPOSITORY_IGNORED_OTHERWISE = (2, 1, 314)

KEY_SINCE = {
    "permissions.blockReadsOutsideWorkingDirectories": (2, 1, 257),
    "sandbox.allowNestedUserNamespaces": (2, 1, 305),
    "permissions.blockWritesOutsideWorkingDirectories": (2, 1, 314),
    "sandbox.credentials.preset": (2, 1, 341),
}

SECURITY_FIXES = {
    (2, 1, 277): "an excluded command no longer frees the other commands in its call",
    (2, 1, 282): "a repository cannot exclude commands from a strict sandbox",
    (2, 1, 285): "a repository cannot grant writes in a strict sandbox",
    (2, 1, 305): "commands cannot create user namespaces",
    (2, 1, 309): "shell start-up files no longer run outside the sandbox",
    (2, 1, 314): "a worktree entered by -p --resume is protected",
}


def parse(text: str) -> Version | None:
    parts = text.split(".")
    if len(parts) == 3 and all(part.isascii() and part.isdigit() and len(part) < 9 for part in parts):
        return tuple(map(int, parts))
    return None


def spell(version: Version | None) -> str:
    return ".".join(map(str, version)) if version else "unknown"
