"""Programs from conda-forge, for those that Debian lacks or has too old."""

from tests.conftest import need
from tests.harness import tools


def environment(*packages):
    need("micromamba")
    label = "conda-" + "-".join(packages).replace("=", "-")
    with tools.once(label) as folder:
        if folder:
            create = ("micromamba", "create", "--yes", "--always-copy", "--channel", "conda-forge")
            tools.run(*create, "--prefix", folder / "env", *packages)
    return tools.CACHE / label / "env"
