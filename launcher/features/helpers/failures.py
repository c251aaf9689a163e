"""The helpers that failed where they were placed, as a session's folder lists them."""

import os
from typing import NamedTuple

from launcher.base import files
from launcher.features.helpers.enclosure.main import FAILED


class Failed(NamedTuple):
    name: str
    command: str  # the `sbx allow helper` command line that moves it


def of(session_folder: str) -> list[Failed]:
    names = os.fsdecode(files.peek(os.path.join(session_folder, FAILED))).splitlines()
    return [Failed(name, f"sbx-claude sbx allow helper {name}") for name in dict.fromkeys(names)]
