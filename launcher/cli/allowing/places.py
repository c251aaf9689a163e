"""Where a grant is kept: the user's own file, for this project or for all, or the repository's."""

import os
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from launcher.base import files
from launcher.base.errors import BadConfig
from launcher.base.files import Table
from launcher.config import editing, grants, keys, repository
from launcher.config.editing import Grant
from launcher.host.gather import Workspace

HEADING = "# What `sbx-claude sbx allow` has granted. You can edit it: the keys are a profile's.\n"


class Place(NamedTuple):
    scope: str
    flag: str
    whom: str
    file: str
    section: tuple[str, ...]  # empty for the repository's file
    workspace: Workspace

    def _table(self, content: bytes) -> Table:
        shape = grants.SHAPE if self.section else keys.PROFILE
        whole = keys.parse(content, self.file, shape, self.workspace.platform)
        table: Table = reduce(lambda table, name: table.get(name, {}), self.section, whole)
        return keys.checked(table, self.file, "".join(f"{name}." for name in self.section))

    def held(self) -> list[Grant]:
        return list(editing.listed(self._table(keys.read(self.file) or b"")))

    def is_trusted(self, content: bytes) -> bool:
        trust = repository.load_trust(self.workspace.folders, self.workspace.project.root)
        return (
            bool(self.section)
            or trust.content == files.digest(content)
            or not repository.divide(self._table(content))[1]
        )

    def change(self, added: Sequence[Grant] = (), removed: Sequence[Grant] = ()) -> bool:
        """Returns whether the file applies. A repository's stays untrusted if it was: a command may have written it."""
        if not self.section and os.path.islink(self.file):
            raise BadConfig(self.file, "is a link, so it is not edited; change its target by hand")
        old = keys.read(self.file)
        self._table(old or b"")
        text = HEADING * bool(self.section) if old is None else old.decode("utf-8-sig")
        try:
            new = editing.edited(text, self.section, added, removed).encode()
            held = list(editing.listed(self._table(new)))
        except (KeyError, ValueError, BadConfig):
            held = list(removed)
        if any(grant not in held for grant in added) or any(grant in held for grant in removed):
            raise BadConfig(self.file, "is laid out in a way that cannot be edited safely; make the change by hand")
        if old is None:
            files.write(os.path.realpath(self.file), new, 0o600 if self.section else 0o644)
        else:
            files.rewrite(self.file, new)
        if (trusted := self.is_trusted(old or b"")) and not self.section:
            folders, root = self.workspace.folders, self.workspace.project.root
            repository.save_trust(
                folders, root, repository.load_trust(folders, root)._replace(content=files.digest(new))
            )
        return trusted


def every(workspace: Workspace) -> dict[str, Place]:
    own, root = grants.path(workspace.folders), workspace.project.root
    rows: tuple[tuple[str, str, str, str, tuple[str, ...]], ...] = (
        ("project", "", "in this project", own, ("projects", root)),
        ("everywhere", "--everywhere", "in every project", own, ("everywhere",)),
        ("repository", "--repo", "for this repository's team", os.path.join(root, repository.FILE_NAME), ()),
    )
    return {row[0]: Place(*row, workspace) for row in rows}
