"""Try the helpers' enclosure on a Mac: it must allow one write and refuse another."""

import os
import tempfile

from launcher.base import process
from launcher.features.helpers.enclosure import macos


def refuses_a_write() -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = os.path.realpath(name)
        enclosure = macos.command([(folder, "write")], [(f"{folder}/refused", False)], online=False)
        process.capture([*enclosure, "/bin/sh", "-c", 'cd "$0"; true >allowed; true >refused', folder], {}, 5)
        return os.listdir(folder) == ["allowed"]
