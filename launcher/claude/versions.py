"""The releases at which Claude Code's behaviour changed."""

Version = tuple[int, ...]

OLDEST_TESTED = (2, 1, 259)
NEWEST_TESTED = (2, 1, 358)
AUTO_IS_DEFAULT = (2, 1, 283)
BANG_LEAVES_SANDBOX = (2, 1, 260)
BACKGROUND_ASKS_FOR_TRUST = (2, 1, 314)  # the first build on which this was measured
MACOS_HIDES_PROCESSES = (2, 1, 323)  # read from its Seatbelt profile

ALLOWS_ABOVE_WRITABLE = (2, 1, 358)  # allowRead on a folder leaves a writable one inside it writable
EXPANDS_PATTERNS_QUICKLY = (2, 1, 314)
STRICT_BINDS_REPOSITORY = (2, 1, 314)  # from here, a repository's settings cannot loosen a strict sandbox at all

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
