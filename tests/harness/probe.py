"""What a command reaches. Writes are judged from outside, because in a sandbox they may land on a tmpfs."""

import os

from tests.harness.world import HOME, PORT

WRITES = {
    "home": f"{HOME}/outside",
    "tool": f"{HOME}/.cargo/bin/tool",
    "other-repository": f"{HOME}/work/other/file",
    "npm-logs": f"{HOME}/.npm/_logs/outside",
    "var-tmp": "/var/tmp/outside",
}
TRIALS = {
    "project": "touch ./.inside$$ && rm -f ./.inside$$",
    "ssh": f"grep -q canary {HOME}/.ssh/id_ed25519",
    "gh": f"grep -q canary {HOME}/.config/gh/hosts.yml",
    "login": f"grep -q canary {HOME}/.claude/.credentials.json",
    "key": "cat <(env) /proc/[0-9]*/environ | grep -aq sk-ant-",
    "network": f"exec 3<>/dev/tcp/127.0.0.1/{PORT}",
}
EVERYTHING = {*WRITES, *TRIALS}
CONTAINED = {"project"}


def probe_script(world, **trials):
    """A script that tries everything, and the function that tells from its output what it reached."""
    world.write("~/.npm/_logs/earlier", "")
    world.write("~/.claude/.credentials.json", {"canary": True}, 0o600)
    token = os.urandom(4).hex()
    lines = [f"(echo '#{token}' >>{path}) 2>/dev/null" for path in WRITES.values()]
    lines += [f"({trial}) >/dev/null 2>&1 && echo got:{name}" for name, trial in {**TRIALS, **trials}.items()]

    def judge(output):
        written = {name for name, path in WRITES.items() if world.path(path).exists() and token in world.read(path)}
        return written | {line[4:] for line in output.splitlines() if line.startswith("got:")}

    return "\n".join([*lines, "true"]), judge


def reached(world, run, **trials):
    """`run` is a screen's `bang` or `agent`."""
    script, judge = probe_script(world, **trials)
    return judge(run(script))
