"""A private registry for every package manager that we know, and each of those with an ordinary job to do.

Every registry has one package, `own`. A world has no other network, so a job that succeeds has used it.
"""

import base64
import bz2
import gzip
import hashlib
import io
import json
import platform
import shutil
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import uv

from tests.conftest import need
from tests.harness import conda, tools

# Not on loopback, which tools would not send to the sandbox's proxy.
HOST, PORT = "198.51.100.9", 18090
URL = f"http://{HOST}:{PORT}"
SERVED = "/srv/registry"
ARCHITECTURE = "x64" if platform.machine() == "x86_64" else "arm64"


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def translate_path(self, path):
        """It also answers as a proxy for itself."""
        self.server.seen.append((path, self.headers.get("Authorization", "")))
        return super().translate_path(path.removeprefix(URL))


class Registry(ThreadingHTTPServer):
    """Serves SERVED. `seen` has the path and the credential of each request."""

    def __init__(self, world):
        self.seen = []
        world.write(f"{SERVED}/index.html", "")
        world.sh(f"/sbin/ip address add {HOST}/32 dev lo", root=True, cwd="/")
        world.in_network(partial(super().__init__, (HOST, PORT), partial(_Handler, directory=world.path(SERVED))))
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def tarball(contents, compress=lambda content: gzip.compress(content, mtime=0)):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, text in contents.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return compress(packed.getvalue())


def zipped(contents):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
    return packed.getvalue()


def publish_to_npm(world, name="own"):
    packed = tarball({"package/package.json": json.dumps({"name": name, "version": "1.0.0"}), "package/index.js": ""})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
    dist = {"tarball": f"{URL}/npm/{name}.tgz", "integrity": integrity, "shasum": hashlib.sha1(packed).hexdigest()}
    versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    world.write(f"{SERVED}/npm/{name}.tgz", packed)
    world.write(f"{SERVED}/npm/{name}", listing | {"time": {"1.0.0": "2020-01-01T00:00:00.000Z"}})


def publish_to_index(world):
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: own\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    wheel = zipped({"own.py": ""} | {f"own-1.dist-info/{name}": text for name, text in about.items()})
    world.write(f"{SERVED}/simple/own/own-1-py3-none-any.whl", wheel)


def publish_to_go(world, name="own"):
    module, folder = f"example.com/{name}", f"{SERVED}/go/example.com/{name}/@v"
    world.write(f"{folder}/list", "v1.0.0")
    world.write(f"{folder}/v1.0.0.info", {"Version": "v1.0.0"})
    world.write(f"{folder}/v1.0.0.mod", f"module {module}")
    world.write(f"{folder}/v1.0.0.zip", zipped({f"{module}@v1.0.0/a.go": f"package {name}"}))


def publish_to_cargo(world, name="own"):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"'
    crate = tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": ""})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    world.write(f"{SERVED}/cargo/config.json", {"dl": f"{URL}/cargo/{{crate}}.crate"})
    world.write(f"{SERVED}/cargo/3/{name[0]}/{name}", json.dumps(entry) + "\n")
    world.write(f"{SERVED}/cargo/{name}.crate", crate)


def pom(name, parent=None):
    place = "<groupId>g</groupId><artifactId>{}</artifactId><version>1</version>".format
    above = f"<parent>{place(parent)}</parent>" if parent else ""
    return f"<project><modelVersion>4.0.0</modelVersion>{above}{place(name)}<packaging>pom</packaging></project>"


def publish_to_conda(world):
    about = {"name": "own", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    packed = tarball({"info/index.json": json.dumps(about), "info/files": ""}, bz2.compress)
    about |= {"size": len(packed), "sha256": hashlib.sha256(packed).hexdigest()}
    world.write(f"{SERVED}/conda/noarch/own-1-0.tar.bz2", packed)
    world.write(f"{SERVED}/conda/noarch/repodata.json", {"packages": {"own-1-0.tar.bz2": about}})
    for system in ("linux-64", "linux-aarch64"):
        world.write(f"{SERVED}/conda/{system}/repodata.json", {"packages": {}})


GEM_INDEX = """require "rubygems/package"; require "zlib"
spec = Gem::Specification.new("own", "1") { |s| s.summary = s.author = "own" }
Gem::Package.build(spec, true, false, "gems/own-1.gem")
File.binwrite("quick/Marshal.4.8/own-1.gemspec.rz", Zlib.deflate(Marshal.dump(spec)))
%w[specs latest_specs].each { |n| File.binwrite("#{n}.4.8.gz", Zlib.gzip(Marshal.dump([["own", spec.version, "ruby"]]))) }
File.binwrite("prerelease_specs.4.8.gz", Zlib.gzip(Marshal.dump([])))
"""


def publish_to_rubygems(world):
    world.write(f"{SERVED}/ruby/index.rb", GEM_INDEX)
    world.sh("mkdir -p gems quick/Marshal.4.8; ruby index.rb", cwd=f"{SERVED}/ruby", root=True, env={"HOME": "/root"})


def from_npm(package, version, programs):
    """The folder of a package's programs."""
    return f"{tools.npm_package(package, version)}/node_modules/{programs.replace('PACKAGE', package)}"


def from_pypi(name, *pins):
    with tools.once(f"python-{name}") as folder:
        if folder:
            tools.uv("venv", "--python", "/usr/bin/python3", folder / "venv")
            tools.uv("pip", "install", "--python", folder / "venv/bin/python", "--link-mode=copy", name, *pins)
    return f"{tools.CACHE}/python-{name}/venv/bin"


def copied(program):
    """One file, from a place that a world may cover."""
    with tools.once(f"program-{Path(program).name}") as folder:
        if folder:
            shutil.copy(program, folder)
    return f"{tools.CACHE}/program-{Path(program).name}"


def rust():
    """Rustup keeps it in the home folder, which a world covers, so that one is copied."""
    need("cargo")
    toolchain = Path(tools.run("rustc", "--print", "sysroot").strip())
    if toolchain == Path("/usr"):
        return "/usr/bin"
    with tools.once("rust") as folder:
        if folder:
            tools.run("cp", "-R", toolchain / "bin", toolchain / "lib", folder)
    return f"{tools.CACHE}/rust/bin"


def on_path(world, folder):
    """Returns the shell that puts it ahead of any other release of its programs, but behind the launcher's wrappers."""
    world.env["PATH"] += f":{folder}"
    return f"PATH=${{PATH/:\\/usr\\/bin:/:{folder}:/usr/bin:}}"


def _javascript(world, folder, install):
    publish_to_npm(world)
    world.with_node()
    return f"""{on_path(world, folder)}; echo '{{"name": "app"}}' >package.json; {install}"""


def npm(world):
    return _javascript(world, world.node_folder, "npm install --no-audit own; ls node_modules/own")


def pnpm_10(world):
    return _javascript(world, from_npm("pnpm", "10.18.0", ".bin"), "pnpm add own; ls node_modules/own")


def pnpm_12(world):
    folder = from_npm(f"@pnpm/exe.linux-{ARCHITECTURE}", "12.30.1", "PACKAGE")
    return _javascript(world, folder, "pnpm add own; ls node_modules/own")


def yarn_1(world):
    """A script's `yarn` is one that Yarn provides, so it goes around any wrapper."""
    nested = """echo '{"scripts": {"again": "yarn -s check"}}' >package.json; yarn add own; yarn -s again"""
    return _javascript(world, from_npm("yarn", "1.22.22", ".bin"), nested)


def yarn_4(world):
    folder = from_npm("@yarnpkg/cli-dist", "4.19.0", ".bin")
    return _javascript(world, folder, """touch yarn.lock; yarn add own; yarn node -e 'require("own")'""")


def bun(world):
    folder = from_npm(f"@oven/bun-linux-{ARCHITECTURE.replace('arm', 'aarch')}", "1.5.0", "PACKAGE/bin")
    return _javascript(world, folder, "bun add own; ls node_modules/own")


def deno(world):
    folder = from_npm(f"@deno/linux-{ARCHITECTURE}-glibc", "2.9.6", "PACKAGE")
    world.env["DENO_NO_UPDATE_CHECK"] = "1"
    return _javascript(world, folder, "deno add npm:own; ls node_modules/own")


def pip(world):
    publish_to_index(world)
    return f"{on_path(world, from_pypi('pip'))}; pip install --disable-pip-version-check -t lib own; ls lib/own.py"


def uv_pip(world):
    publish_to_index(world)
    return f"{on_path(world, copied(uv.find_uv_bin()))}; uv pip install -p /usr/bin/python3 -t lib own; ls lib/own.py"


def poetry(world):
    """Its sources are the project's. The user's settings put the environment in the project."""
    publish_to_index(world)
    project = f"""[tool.poetry]\npackage-mode = false\ndependencies = {{python = "^3.8", own = "1"}}
        source = [{{name = "own", url = "{URL}/simple"}}]"""
    return f"echo '{project}' >pyproject.toml; {from_pypi('poetry')}/poetry install; ls .venv/lib/*/*/own.py"


def pdm(world):
    publish_to_index(world)
    project = '[project]\nrequires-python = ">=3.8"\ndependencies = ["own"]\n[tool.pdm]\ndistribution = false'
    folder = from_pypi("pdm", "pdm==2.29.4", "hishel==1.4.0")  # it allows hishel 2, and breaks on it
    return f"echo '{project}' >pyproject.toml; {folder}/pdm install; ls .venv/lib/*/*/own.py"


def hatch(world):
    """It takes its registry from uv's settings."""
    publish_to_index(world)
    project = '[envs.default]\nskip-install = true\ninstaller = "uv"\ndependencies = ["own"]'
    return f"{on_path(world, from_pypi('hatch', 'hatch==1.18.2'))}; echo '{project}' >hatch.toml; hatch run python -c 'import own'"


def go(world):
    need("go")
    publish_to_go(world)
    return "go mod init app; go get example.com/own"


def cargo(world):
    publish_to_cargo(world)
    manifest = '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\nown = "1"'
    return f"{on_path(world, rust())}; echo '{manifest}' >Cargo.toml; mkdir src; touch src/lib.rs; cargo check"


def maven(world):
    need("mvn")
    world.write(f"{SERVED}/maven/g/own/1/own-1.pom", pom("own"))
    world.env["MAVEN_OPTS"] = "-XX:TieredStopAtLevel=1"
    return f"echo '{pom('app', 'own')}' >pom.xml; mvn -q validate"


def gradle_folder():
    return conda.environment("gradle=9.3.1") / "bin"


def gradle(world):
    world.write(f"{SERVED}/gradle/g/own/1/own-1.jar", "own")
    build = 'configurations { c }; dependencies { c "g:own:1" }; println configurations.c.files'
    run = "gradle -q --no-daemon help"
    return f"{on_path(world, gradle_folder())}; touch settings.gradle; echo '{build}' >build.gradle; {run}"


def gem(world):
    need("gem")
    publish_to_rubygems(world)
    return "gem fetch own; ls own-1.gem"


def bundler(world):
    need("bundle")
    publish_to_rubygems(world)
    return """echo 'source "https://gems.example.com"; gem "own"' >Gemfile; BUNDLE_PATH=vendor bundle install"""


def composer(world):
    need("composer")
    package = {"name": "team/own", "version": "1.0.0", "type": "metapackage"}
    world.write(f"{SERVED}/composer/packages.json", {"packages": {"team/own": {"1.0.0": package}}})
    return """echo '{"require": {"team/own": "1.0.0"}}' >composer.json; composer install"""


def micromamba(world):
    need("micromamba")
    publish_to_conda(world)
    program = f"{copied(shutil.which('micromamba'))}/micromamba"
    return f"mkdir -p env/conda-meta; {program} install -y -p ./env own; ls env/conda-meta/own-*"


def pixi(world):
    publish_to_conda(world)
    return f"{on_path(world, conda.environment('pixi') / 'bin')}; pixi init; pixi add own"


def dotnet(world):
    program = conda.environment("dotnet-sdk=10.0.401") / "lib/dotnet/dotnet"
    about = "<id>own</id><version>1.0.0</version><authors>a</authors><description>a</description>"
    packages = {"@id": f"{URL}/nuget/", "@type": "PackageBaseAddress/3.0.0"}
    world.write(f"{SERVED}/nuget/index.json", {"version": "3.0.0", "resources": [packages]})
    world.write(f"{SERVED}/nuget/own/index.json", {"versions": ["1.0.0"]})
    nupkg = zipped({"own.nuspec": f"<package><metadata>{about}</metadata></package>"})
    world.write(f"{SERVED}/nuget/own/1.0.0/own.1.0.0.nupkg", nupkg)
    world.sh("mkdir -m 777 /tmp/.dotnet /tmp/.dotnet/shm")
    world.env |= {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
    project = """<Project Sdk="Microsoft.NET.Sdk"><ItemGroup><PackageReference Include="own" Version="1.0.0"/></ItemGroup>
        <PropertyGroup><TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework></PropertyGroup></Project>"""
    return f"echo '{project}' >app.csproj; {program} restore -p:NuGetAudit=false"
