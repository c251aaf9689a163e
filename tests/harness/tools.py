"""What the tests fetch or build once, and keep in a cache outside the checkout."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("SBX_TEST_CACHE") or Path.home() / ".cache/sbx-claude-tests").resolve()
BUILDS = os.environ.get("SBX_TEST_BUILDS", "2.1.259 2.1.314 2.1.358").split()
NEWEST = BUILDS[-1]
FOREGROUND_BUILDS = ["2.1.260" if build == "2.1.259" else build for build in BUILDS]  # 2.1.259 holds `!` by itself


def run(*argv, **options):
    done = subprocess.run([str(arg) for arg in argv], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


@contextmanager
def once(name):
    """Yields a folder to fill, or None if an earlier run or another worker has filled it."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / ".complete").exists():
            yield None
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
        run("chmod", "-R", "a+rX", CACHE / name)
        (folder / ".complete").touch()


def claude(version):
    """A real build, from npm. It is proprietary: never commit it."""
    system = sys.platform + "-" + ("x64" if platform.machine() == "x86_64" else "arm64")
    with once(f"claude-{version}") as folder:
        if folder:
            archive = (
                folder
                / run("npm", "pack", "--silent", f"@anthropic-ai/claude-code-{system}@{version}", cwd=folder).strip()
            )
            with tarfile.open(archive) as package, open(folder / "claude", "wb") as binary:
                shutil.copyfileobj(package.extractfile("package/claude"), binary)
            (folder / "claude").chmod(0o755)
            archive.unlink()
    return CACHE / f"claude-{version}/claude"


def npm_package(name, version):
    label = f"npm-{name.rpartition('/')[2]}-{version}"
    with once(label) as folder:
        if folder:
            run("npm", "install", "--prefix", folder, "--omit=optional", "--ignore-scripts", f"{name}@{version}")
    return CACHE / label


def wheels(*names):
    """Wheels to install from inside a world, which has no network."""
    label = "wheels-" + "-".join(names)
    with once(label) as folder:
        if folder:
            run("/usr/bin/python3", "-m", "venv", folder / "pip")
            run(folder / "pip/bin/pip", "download", "--quiet", "--dest", folder, *names)
    return CACHE / label


def uv(*args, **options):
    return run(sys.executable, "-m", "uv", "--quiet", *args, **options)


def _source_digest():
    digest = hashlib.sha256()
    for name in ("pyproject.toml", "_sbx_claude.py", "launcher", "profiles", "completions", "guest"):
        for path in sorted([CHECKOUT / name, *(CHECKOUT / name).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(str(path.relative_to(CHECKOUT)).encode() + path.read_bytes())
    return digest.hexdigest()[:12]


@cache
def launcher():
    """The command, installed from a wheel of this checkout into a virtualenv outside it."""
    prefix = f"launcher-{platform.python_version()}-"
    name = prefix + _source_digest()
    with once(name) as folder:
        if folder:
            for old in sorted(CACHE.glob(prefix + "*"), key=os.path.getmtime)[:-60]:
                shutil.rmtree(old)
                (CACHE / f".{old.name}.lock").unlink(missing_ok=True)
            with tempfile.TemporaryDirectory() as dist:
                uv("build", "--wheel", "--python", sys.executable, "--out-dir", dist, CHECKOUT)
                uv("venv", "--python", os.path.realpath(sys.executable), folder / "venv")
                python = folder / "venv/bin/python"
                uv(
                    "pip",
                    "install",
                    "--python",
                    python,
                    "--compile-bytecode",
                    "--link-mode=copy",
                    *Path(dist).glob("*.whl"),
                )
    return CACHE / name / "venv/bin/sbx-claude"


def mmdebstrap(target, *options):
    """A Debian of this machine's release, from this machine's mirror; on another distribution, Debian's own."""
    system = platform.freedesktop_os_release()
    suite, mirrors = "bookworm", []
    if system["ID"] == "debian":
        suite = system["VERSION_CODENAME"]
        mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {suite}").split()[:1]
    trimmed = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
    run(
        "mmdebstrap",
        "--mode=unshare",
        "--variant=apt",
        "--skip=output/dev",
        *trimmed,
        *options,
        suite,
        target,
        *mirrors,
    )


# The base carries a small package repository, so that the product's own image build can install from it offline.
STOCK = """set -e; export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; mkdir -p "$1/srv/debs/partial"
apt-get install -y -qq --download-only --no-install-recommends -o Dir::Cache::archives="$1/srv/debs" \\
    bubblewrap ca-certificates git hello procps socat
cd "$1/srv/debs"; apt-ftparchive packages . >Packages
echo 'deb [trusted=yes] file:/srv/debs ./' >"$1/etc/apt/sources.list"; : >"$1/etc/resolv.conf"
# A world has too few ids for apt's own user.
echo 'APT::Sandbox::User "root";' >"$1/etc/apt/apt.conf.d/no-sandbox"
"""


def debian_base():
    """A root file system for `podman import`, made from Debian's packages so that no image registry is needed."""
    with once("debian-base") as folder:
        if folder:
            mmdebstrap(folder / "rootfs.tar", f"--customize-hook={STOCK}")
    return CACHE / "debian-base/rootfs.tar"
