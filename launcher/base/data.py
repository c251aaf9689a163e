"""The files that ship with the launcher."""

import os


def shipped(name: str) -> str:
    """A data folder: inside the package when installed, beside it in a checkout."""
    package = os.path.dirname(os.path.dirname(__file__))
    installed = os.path.join(package, "_data", name)
    return installed if os.path.isdir(installed) else os.path.join(os.path.dirname(package), name)


def by_name(path: str) -> str:
    """A built-in profile by its name, and any other path as it is."""
    folder, name = os.path.split(path)
    is_ours = name.endswith(".toml") and folder == shipped("profiles")
    return f"the built-in profile {name.removesuffix('.toml')}" if is_ours else path
