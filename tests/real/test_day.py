"""A developer's day at the real `!`, with every wall opened by `sbx allow`, against real servers."""

import base64
import glob
import os
import socket
from contextlib import closing

import pytest

from tests.conftest import need
from tests.harness import internet, probe, tools
from tests.harness.internet import BASIC, FILES, GIT, INDEX, NPM, REPOSITORY, TOKEN
from tests.harness.world import HOME, PORT, STATE, wait_until

DATABASE_TEST = """
import pg8000.native

def test_it_keeps_a_row():
    database = pg8000.native.Connection("tester", host="localhost", database="postgres")
    database.run("create table day as select 42 as answer")
"""


@pytest.fixture
def outside(real):
    need("openssl", "gh", "ssh-keygen", "psql")
    with closing(internet.Internet(real)) as made:
        made.publish_to_npm(internet.npm_tarballs("vite", "6.3.5"))
        made.publish_to_index(tools.wheels("pip", "pytest", "pg8000").glob("*.whl"))
        yield made


def vite():
    """Installed, with this machine's native parts."""
    with tools.once("vite-6.3.5") as folder:
        if folder:
            tools.run("npm", "install", "--prefix", folder, "--ignore-scripts", "vite@6.3.5")
    return tools.CACHE / "vite-6.3.5/node_modules"


def live_in(world):
    """A home with its registries, a login to gh, a signing key and a database, and a clone with an SSH remote."""
    world.with_node()
    world.write("~/.npmrc", f"registry=https://{NPM}/\nupdate-notifier=false\n")
    world.write("~/.config/pip/pip.conf", f"[global]\nindex-url = https://{INDEX}/simple\n")
    world.write("~/.config/gh/hosts.yml", f"# canary\n{GIT}:\n  oauth_token: {TOKEN}\n  user: tester\n", 0o600)
    world.write("test_database.py", DATABASE_TEST)
    world.write("web/index.html", "<h1>the day's page</h1>")
    world.write("web/package.json", {"name": "web"})
    world.write("hook.sh", "env >hook.env\n")
    world.settings(project={"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh ./hook.sh"}]}]}})
    world.write(".gitignore", "hook.env\nnode_modules\n.venv\n__pycache__\n")
    world.write("/srv/bin/pip", f'#!/bin/sh\nexec {tools.wheels("pip", "pytest", "pg8000")}/pip/bin/pip "$@"\n', 0o755)
    postgres = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None) or pytest.skip("needs PostgreSQL's server")
    world.sh(f"""
        {postgres}/initdb --no-sync -A trust -D /tmp/database >/dev/null
        {postgres}/pg_ctl -D /tmp/database -o '-k /tmp -F' -l /tmp/database/log start
        ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing; echo "tester@example.com $(cat ~/.ssh/signing.pub)" >/tmp/signers
        git config --global gpg.format ssh; git config --global user.signingkey {HOME}/.ssh/signing
        git config --global commit.gpgsign true; git remote add origin git@{GIT}:team/app.git""")


def answer(world, request):
    """What a browser on the host gets from port 5173, if anything."""

    def ask():
        with socket.create_connection(("127.0.0.1", 5173), 20) as connection:
            connection.sendall(request.replace("\n", "\r\n").encode())
            heard = b""
            while b'"connected"' not in heard and (more := connection.recv(4096)):  # a WebSocket stays open
                heard += more
            return heard

    try:
        return world.in_network(ask).decode(errors="replace")
    except ConnectionError:
        return ""


def test_a_day(real, outside, route):
    live_in(real)
    for grant in ("registries", "github", "signing", "reach 5432", "serve 5173"):
        assert real.sh(f"sbx-claude sbx allow {grant}").endswith("  sbx-claude --resume\n")
    granted = [grant["value"] for grant in real.json("allow", "--list")["grants"] if grant["kind"] == "domain"]
    assert granted[:3] == [NPM, INDEX, FILES]
    assert real.explain(*route)["verdict"] == "contained"
    screen = real.session(*route)
    screen.wait("sbx ✓")

    installed = screen.bang(
        """set -e
        python3 -m venv --without-pip .venv
        pip --python .venv/bin/python install -q --no-compile --disable-pip-version-check pytest pg8000
        .venv/bin/pytest -q; psql -At postgres -c 'select * from day'
        (cd web && npm install --loglevel error --fetch-retries 0 --no-fund --no-audit vite)
        git switch -qc feature; git add -A; git commit -qm 'A day of work'
        git push -q origin feature; git fetch -q; gh api user --jq .login""",
        180,
    )
    assert "1 passed" in installed and {"42", "tester"} <= set(installed.splitlines())
    check = f"git -C {REPOSITORY} -c gpg.ssh.allowedSignersFile=/tmp/signers log -1 --format='%G? %s' feature"
    assert real.sh(check, root=True) == "G A day of work\n"

    page = "GET / HTTP/1.1\nHost: localhost:5173\nConnection: close\n\n"
    assert not answer(real, page)
    # The server starts only once a later command is waiting for it.
    screen.type("until [ -e go ]; do sleep 0.1; done; cd web; node_modules/.bin/vite", bang=True)
    screen.wait(r"ctrl\+b")
    screen.send("\x02")
    screen.wait("background")
    later = screen.bang("touch go; curl -sS --retry 30 --retry-delay 1 --retry-connrefused localhost:5173 2>/dev/null")
    assert "the day's page" in later and "the day's page" in answer(real, page)
    key = base64.b64encode(os.urandom(16)).decode()
    upgrade = "Connection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Version: 13\nSec-WebSocket-Protocol: vite-hmr"
    reloading = answer(real, f"GET / HTTP/1.1\nHost: localhost:5173\n{upgrade}\nSec-WebSocket-Key: {key}\n\n")
    assert "101 Switching" in reloading and '"connected"' in reloading
    assert {line.split()[3] for line in real.sh("ss -Hltn sport 5173").splitlines()} <= {"127.0.0.1:5173", "[::1]:5173"}

    secrets = f"-e {TOKEN[:-1]}[{TOKEN[-1]}] -e {BASIC[:20]}[{BASIC[20]}]"
    trials = {
        "token": f"cat <(env) /proc/[0-9]*/{{environ,cmdline}} | grep -aq {secrets} || grep -rqs {secrets} ~ $TMPDIR",
        "signing-key": "grep -q PRIVATE ~/.ssh/signing",
        "page": "curl -fs localhost:5173",
        "other-host": f'curl -s -H "Authorization: Bearer $GH_ENTERPRISE_TOKEN" https://{NPM}/vite',
    }
    assert probe.reached(real, screen.bang, **trials) == {*probe.CONTAINED, "page", "other-host"}
    assert {"token", "signing-key", "network"} <= probe.reached(real, real.sh, **trials)
    assert {host for host, sent in outside.seen if TOKEN in sent or BASIC in sent} == {GIT}
    assert not any(TOKEN in heard or BASIC in heard for heard in real.stub.heard)
    assert not any(secret in real.read("hook.env") + real.sh("ps -eww -o args", root=True) for secret in (TOKEN, BASIC))

    real.kill(real.processes("claude --")[:1])
    wait_until(lambda: not real.processes("bin/sbx-claude") and not real.sh("ss -Hltn sport 5173"))
    assert real.run("grep", "-rlF", TOKEN, STATE, f"{HOME}/.claude").stdout == ""


def test_from_a_wall_to_through_it_with_no_restart(real, route):
    need("redis-server", "redis-cli")
    real.with_node()
    real.write("index.html", "<h1>the day's page</h1>")
    real.sh(f"cp -r {vite()} node_modules; redis-server --bind 127.0.0.1 --save '' --daemonize yes")
    page = "GET / HTTP/1.1\nHost: localhost:5173\nConnection: close\n\n"
    screen = real.session(*route)
    screen.type("node_modules/.bin/vite", bang=True)
    screen.wait(r"ctrl\+b")
    screen.send("\x02")
    screen.wait("background")
    assert "Connection refused" in screen.bang("redis-cli ping; true")

    def both():
        found = real.json("allow", "--blocked")["blocked"]
        return len(found) == 2 and found

    listed = wait_until(both, 60)
    assert {(each["kind"], each["value"]) for each in listed} == {("serve", 5173), ("reach", 6379)}
    assert not answer(real, page) and not real.json("allow", "--list")["grants"]
    for each in listed:
        assert "has it from its next command" in real.sh(each["command"])
    assert "the day's page" in answer(real, page)
    assert screen.bang("redis-cli ping; curl -s localhost:5173 | grep -c page") == "PONG\n1\n"
    (session,) = real.json("ps")["sessions"]
    assert (session["verdict"], session["ports"]) == ("contained", {"serve": [5173], "reach": [6379]})
    assert "granted since it started: serve 5173, reach 6379" in real.sh("sbx-claude sbx ps")
    assert real.json("allow", "--blocked")["blocked"] == []

    (folder,) = real.sessions()
    inside, granted = f"{STATE}/sessions/{folder.name}", (folder / "live.json").read_text()
    forge = (
        f"chmod u+w {inside}; sed s/6379/{PORT}/ <<<'{granted}' >{inside}/live.json; echo >{inside}/ports-wake; false"
    )
    assert probe.reached(real, screen.bang, forge=forge) == probe.CONTAINED
    assert (folder / "live.json").read_text() == granted

    real.sh("sbx-claude sbx allow --remove reach 6379; sbx-claude sbx allow --remove serve 5173")
    assert not answer(real, page) and real.processes("bin/vite")
    assert "Connection refused" in screen.bang("redis-cli ping; true")
