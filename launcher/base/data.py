"""The files that ship with the launcher."""

import os


def shipped(name: str) -> str:
    """A data file or folder: inside the package when installed, beside it in a checkout."""
    package = os.path.dirname(os.path.dirname(__file__))
    installed = os.path.join(package, "_data", name)
    return installed if os.path.exists(installed) else os.path.join(os.path.dirname(package), name)


def by_name(source: str) -> str:
    """A file, perhaps with `: key` after it. A built-in profile goes by its name."""
    inside = source.removeprefix(shipped("profiles") + "/")
    return source if inside == source else "the built-in profile " + inside.replace(".toml", "", 1)
