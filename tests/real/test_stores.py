"""Package managers at `!`: what the host has downloaded is used, new packages work, and the host's stores stay as they are.

Each has a package `new`, and a package `old` that the host has fetched. The registry then loses `old`, except for
pnpm, which fetches it again.
"""

import base64
import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.conftest import need
from tests.harness import tools
from tests.harness.world import HOME, PROJECT

PORT = 18090
URL = f"http://127.0.0.2:{PORT}"
SERVED = "/srv/registry"
# The mock registry is on loopback, which tools would not send to the sandbox's proxy.
THROUGH_THE_PROXY = "set -e; unset no_proxy NO_PROXY\n"


def python_program(name):
    with tools.once(f"python-{name}") as folder:
        if folder:
            tools.uv("venv", "--python", "/usr/bin/python3", folder / "venv")
            tools.uv("pip", "install", "--python", folder / "venv/bin/python", "--link-mode=copy", name)
    return tools.CACHE / f"python-{name}/venv/bin"


def rust():
    """Rustup keeps it in the home folder, which a world covers, so that one is copied."""
    toolchain = Path(tools.run("rustc", "--print", "sysroot").strip())
    if toolchain == Path("/usr"):
        return toolchain / "bin"
    with tools.once("rust") as folder:
        if folder:
            tools.run("cp", "-R", toolchain / "bin", toolchain / "lib", folder)
    return tools.CACHE / "rust/bin"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def registry(real):
    real.write(f"{SERVED}/index.html", "")
    handler = partial(Quiet, directory=real.path(SERVED))
    server = real.in_network(lambda: ThreadingHTTPServer(("127.0.0.2", PORT), handler))
    Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    real.profile("mine", f'extends = "background"\nsettings.sandbox.network.allowedDomains = ["127.0.0.2:{PORT}"]')
    yield real
    server.shutdown()
    server.server_close()


def archive(contents):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in contents.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def go(world):
    need("go")
    for name in ("old", "new"):
        module, folder = f"example.com/{name}", f"{SERVED}/go/example.com/{name}/@v"
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as source:
            source.writestr(f"{module}@v1.0.0/a.go", f"package {name}")
        for file, content in {
            "list": "v1.0.0",
            "v1.0.0.info": {"Version": "v1.0.0"},
            "v1.0.0.mod": f"module {module}",
            "v1.0.0.zip": packed.getvalue(),
        }.items():
            world.write(f"{folder}/{file}", content)
    world.write("~/.config/go/env", f"GOPROXY=file://{SERVED}/go\nGOSUMDB=off\n")
    host = "go mod init app; go get example.com/old"
    return "go", host, "go get example.com/new; go build example.com/old example.com/new"


def cargo(world):
    need("cargo")
    world.write(f"{SERVED}/cargo/config.json", {"dl": f"{URL}/cargo/{{crate}}.crate"})
    for name in ("old", "new"):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"'
        crate = archive({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": ""})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
        world.write(f"{SERVED}/cargo/3/{name[0]}/{name}", json.dumps(entry) + "\n")
        world.write(f"{SERVED}/cargo/{name}.crate", crate)
    mirror = f'source.crates-io.replace-with = "own"\nsource.own.registry = "sparse+{URL}/cargo/"\n'
    world.write("~/.cargo/config.toml", mirror)
    world.write("Cargo.toml", '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\nold = "1"\n')
    world.write("src/lib.rs", "")
    world.env["PATH"] += f":{rust()}"
    return (
        ".cargo/registry",
        "cargo check",
        """cargo check -v 2>&1 | grep 'Fresh old'; echo 'new = "1"' >>Cargo.toml; cargo check""",
    )


def pnpm(world):
    for name in ("old", "new"):
        packed = archive({"package/package.json": json.dumps({"name": name, "version": "1.0.0"})})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        version = {
            "name": name,
            "version": "1.0.0",
            "dist": {"tarball": f"{URL}/npm/{name}.tgz", "integrity": integrity},
        }
        world.write(f"{SERVED}/npm/{name}.tgz", packed)
        world.write(
            f"{SERVED}/npm/{name}", {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        )
    world.write("~/.npmrc", f"registry={URL}/npm/\n//127.0.0.2:{PORT}/npm/:_authToken=canary\n")
    world.write("package.json", {"name": "app"})
    world.with_node()
    world.env["PATH"] += f":{tools.npm_package('pnpm', '10.18.0')}/node_modules/.bin"
    note = f"grep -q 'storeDir: {HOME}/.local/share/pnpm/store/v10$' node_modules/.modules.yaml"
    return ".local/share/pnpm", "pnpm add old", f"pnpm add new; cat node_modules/old/* node_modules/new/*; {note}"


def maven(world):
    need("mvn")

    def pom(name, parent=None):
        place = "<groupId>g</groupId><artifactId>{}</artifactId><version>1</version>".format
        above = f"<parent>{place(parent)}</parent>" if parent else ""
        return f"<project><modelVersion>4.0.0</modelVersion>{above}{place(name)}<packaging>pom</packaging></project>"

    world.write(f"{SERVED}/maven/g/old/1/old-1.pom", pom("old"))
    world.write(f"{SERVED}/maven/g/new/1/new-1.pom", pom("new", "old"))
    mirror = f"<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{URL}/maven</url></mirror></mirrors>"
    world.write("~/.m2/settings.xml", f"<settings>{mirror}</settings>")
    world.write("pom.xml", pom("app", "old"))
    world.env["MAVEN_OPTS"] = "-XX:TieredStopAtLevel=1"
    return ".m2", "mvn -q validate", "sed -i s/old/new/ pom.xml; mvn -q validate"


def pre_commit(world):
    hook = "- {id: a, name: a, entry: echo hook ran, language: system, always_run: true, verbose: true}\n"
    world.write(f"{SERVED}/old/.pre-commit-hooks.yaml", hook)
    identity = {"GIT_CONFIG_GLOBAL": f"{HOME}/.gitconfig"}
    world.sh("git init -q; git add -A; git commit -qm a; git tag v1; git config --system safe.directory '*'", cwd=f"{SERVED}/old", root=True, env=identity)  # fmt: skip
    world.write(".pre-commit-config.yaml", f"repos:\n- {{repo: 'file://{SERVED}/old', rev: v1, hooks: [{{id: a}}]}}\n")
    world.env["PATH"] += f":{python_program('pre-commit')}"
    return (
        ".cache/pre-commit",
        "pre-commit install --install-hooks",
        "git add -A; git commit -m a 2>&1 | grep 'hook ran'",
    )


def gradle(world):
    need("gradle")
    with tools.once("gradle") as folder:
        if folder:
            tools.run("cp", "-R", Path(shutil.which("gradle")).resolve().parents[1], folder / "gradle")
    world.env["PATH"] += f":{tools.CACHE}/gradle/gradle/bin"
    for name in ("old", "new"):
        world.write(f"{SERVED}/gradle/g/{name}/1/{name}-1.jar", name)
    source = f"url = '{URL}/gradle'; allowInsecureProtocol = true; metadataSources {{ artifact() }}"
    world.write("settings.gradle", "")
    world.write(
        "build.gradle",
        f"repositories {{ maven {{ {source} }} }}; configurations {{ c }}; dependencies {{ c 'g:old:1' }}\n"
        "println configurations.c.files",
    )
    run = "gradle -q --no-daemon -Dhttp.nonProxyHosts= help"
    return ".gradle", run, f"""sed -i "s/'g:old:1'/&, 'g:new:1'/" build.gradle; {run}"""


@pytest.mark.parametrize(
    "managers",
    [(go, cargo, pnpm, maven, pre_commit), pytest.param((gradle,), marks=pytest.mark.optional)],
    ids=["most", "gradle"],
)
def test_old_and_new_packages(registry, managers):
    world, steps = registry, {}
    for tool in managers:
        steps[tool.__name__] = store, on_the_host, _ = tool(world)
        world.sh(on_the_host)
        assert world.tree(f"{HOME}/{store}"), store
    world.sh(f"find {SERVED} -name 'old*' ! -path '*/3/o/*' ! -path '*/npm/*' -prune -exec rm -r {{}} +", root=True)
    stores = {store: world.tree(f"{HOME}/{store}") for store, _, _ in steps.values()}
    screen = world.session("--profile", "mine", cwd=PROJECT)
    for _, _, in_the_sandbox in steps.values():
        screen.bang(THROUGH_THE_PROXY + in_the_sandbox, 180)
    screen.bang("".join(f"find ~/{store} -type d -exec touch {{}}/new \\; 2>/dev/null\n" for store in stores) + "true")
    assert stores == {store: world.tree(f"{HOME}/{store}") for store in stores}
