"""The block that `sbx setup` keeps in a start-up file. Its first line says what else to undo, so undoing needs no state."""

import os
import re

from launcher.base.errors import BadConfig

END = b"# <<< sbx-claude <<<"
_MARKER = re.compile(rb"^(?:# >>> sbx-claude(?: \([^)\n]*\))? >>>|%b)\r?$" % END, re.MULTILINE)
_BLOCK = re.compile(rb"^# >>> sbx-claude( \([^)\n]*\))? >>>\r?\n.*?^%b\r?$\n?" % END, re.DOTALL | re.MULTILINE)
_NEW_FILE = b" (made this file)"
_NEW_LINE = b" (ended the line above)"


def check(content: bytes | None, path: str) -> None:
    """With a marker gone, the user's own lines cannot be told from ours."""
    markers = list(_MARKER.finditer(content or b""))
    while markers:
        first, *rest = markers
        if first[0].startswith(END) or not rest or not rest[0][0].startswith(END):
            lost = "start" if first[0].startswith(END) else "end"
            problem = f"this block of sbx-claude has lost its {lost} marker, so nothing was changed"
            line = first.string.count(b"\n", 0, first.start()) + 1
            raise BadConfig(path, f"{problem}; delete what is left of the block, and run this again", f"line {line}")
        markers = rest[1:]


def present(content: bytes | None) -> bool:
    return _BLOCK.search(content or b"") is not None


def put(content: bytes | None, text: str) -> bytes:
    """In place of the first block, or at the end."""
    found = _BLOCK.search(content or b"")
    unended = bool(content) and not (content or b"").endswith(b"\n")
    if found:
        note = found[1] or b""
    elif content is None:
        note = _NEW_FILE
    else:
        note = _NEW_LINE if unended else b""
    block = b"# >>> sbx-claude" + note + b" >>>\n" + os.fsencode(text) + END + b"\n"
    if found and content:
        return content[: found.start()] + block + _BLOCK.sub(b"", content[found.end() :])
    return (content or b"") + (b"\n" if unended else b"") + block


def removed(content: bytes | None) -> bytes | None:
    """None if the file should not exist."""
    found = _BLOCK.search(content or b"")
    if not content or not found:
        return content
    before, after = content[: found.start()], _BLOCK.sub(b"", content[found.end() :])
    if found[1] == _NEW_LINE and not after:
        before = before.removesuffix(b"\n")
    return None if found[1] == _NEW_FILE and not before + after else before + after
