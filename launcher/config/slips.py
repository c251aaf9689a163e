"""Tell a slip of the pen under [settings] from a key that is newer than the launcher."""

from difflib import get_close_matches

from launcher.base import shapes
from launcher.base.errors import BadConfig
from launcher.claude import schema
from launcher.config import keys

LIKENESS = 0.8


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def _tables(shape: object, prefix: str = "") -> list[str]:
    """Every dotted key of a shape, tables included."""
    inner = shape.items() if isinstance(shape, dict) else ()
    return [key for name, item in inner if name != "*" for key in (prefix + name, *_tables(item, f"{prefix}{name}."))]


def _meant(key: str) -> str | None:
    table, _, name = key.rpartition(".")
    known = [each for each in _tables(schema.SETTINGS) if each.startswith(("sandbox", "permissions"))]
    shape = shapes.lookup(schema.SETTINGS, table) if table else schema.SETTINGS
    beside = {_plain(each): each for each in (shape if isinstance(shape, dict) else ())}
    if name in keys.POLICY or name in keys.PROFILE:
        return f"In TOML, {name} must stand above the first [table]"
    if close := get_close_matches(_plain(name), beside, 1, LIKENESS if len(name) > 4 else 0.75):
        return f"Did you mean {beside[close[0]]}?"
    # The right name in the wrong table, or a dotted name in quotes.
    elsewhere = (each for each in known if _plain(each.rpartition(".")[2]) == _plain(name))
    return next((f"Did you mean settings.{each}?" for each in elsewhere), None)


def check(file: str, unknown: list[str]) -> None:
    for key in unknown:
        if hint := _meant(key):
            raise BadConfig(file, f"is not a known key. {hint}", f"settings.{key}")
