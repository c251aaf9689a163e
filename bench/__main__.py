"""The benchmark: `./run bench [PART...]`. It runs in the tests' worlds, and prints the tables of docs/measurements.md."""

import json
import os
import re
import shutil
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

from bench.relay import relay
from tests.harness import engines, tools
from tests.harness.screen import PROMPT
from tests.harness.world import BIN, STATE, UID, World, become_root

SRT = ("@anthropic-ai/sandbox-runtime", "0.0.84")
ROUTES = ("foreground", "scrub", "background")
EXITS_AT_ONCE = f'#!/bin/sh\n[ "$1" != --version ] || echo "{tools.NEWEST} (Claude Code)"\n'


def timed(world, commands, rounds):
    """For each command, the seconds and the peak memory in KiB of each round."""
    timer = (Path(__file__).parent / "timer.py").read_text()
    done = world.run(python(world), "-c", timer, input=json.dumps([commands, rounds]), timeout=1800)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def seconds(taken):
    return {name: [each[0] for each in runs] for name, runs in taken.items()}


def python(world):
    return os.path.join(os.path.dirname(world.launcher), "python")


def table(head, rows):
    print("", *(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)), sep="\n", flush=True)


def spread(samples):
    low, middle, high = (1000 * value for value in statistics.quantiles(samples, method="inclusive"))
    return [f"{middle:.0f} ms", f"{low:.0f} to {high:.0f}"]


def beside_the_first(title, samples, compare):
    base = statistics.median(next(iter(samples.values())))
    rows = [[name, *spread(each), compare(statistics.median(each), base)] for name, each in samples.items()]
    table([title, "Median", "Middle half", "Against the first"], rows)


def times(value, base):
    return f"{value / base:.1f} times"


def added(value, base):
    return f"{1000 * (value - base):+.1f} ms"


def furnish(world, scale):
    """The usual size is 100 entries in the home folder, 20 profiles and 500 permission rules."""
    world.write(f"{BIN}/claude", EXITS_AT_ONCE, 0o755)
    world.sh(f"cd; mkdir -p folder-{{1..{100 * scale}}}")
    for n in range(20 * scale):
        world.profile(f"team-{n}", f'env.N = "{n}"')
    rules = [f"Edit(src/{n}/**)" if n % 10 == 0 else f"Bash(tool-{n} *)" for n in range(500 * scale)]
    world.settings(user={"permissions": {"allow": rules}})


def launch(world):
    furnish(world, 1)
    world.with_node()
    world.write(".envrc", "export A=1\n")
    world.sh("direnv allow")
    commands = {
        "`python -c pass`": [python(world), "-c", "pass"],
        "`sbx-claude`": ["sbx-claude"],
        "`sbx-claude --profile team-0`": ["sbx-claude", "--profile", "team-0"],
        "`sbx-claude -p`": ["sbx-claude", "-p"],
        "`sbx-claude sbx init bash`": ["sbx-claude", "sbx", "init", "bash"],
        "`direnv exec . claude`": ["direnv", "exec", ".", "claude"],
        f"`srt claude` ({SRT[1]})": [f"{tools.npm_package(*SRT)}/node_modules/.bin/srt", "claude"],
    }
    beside_the_first("Onto a `claude` that exits at once", seconds(timed(world, commands, 60)), times)


def scale(world):
    commands = {
        "`sbx-claude --profile scrub`": ["sbx-claude", "--profile", "scrub"],
        "`sbx-claude sbx profiles`": ["sbx-claude", "sbx", "profiles"],
    }
    rows = {name: [name] for name in commands}
    for size in (1, 10):
        furnish(world, size)
        for name, runs in timed(world, commands, 9).items():
            taken, memory = map(statistics.median, zip(*runs, strict=True))
            rows[name].append(f"{1000 * taken:.0f} ms, {memory / 1024:.0f} MiB")
    table(["Time and peak memory", "Usual size", "Ten times that"], rows.values())


def to_prompt(world, *argv):
    began = time.perf_counter()
    screen = world.terminal(*argv)
    screen.until(lambda: "❯".encode() in screen.raw and re.search(PROMPT, screen.text))
    taken = time.perf_counter() - began
    screen.pause(1)
    screen.leave()
    world.wait_until_tidy()
    return taken


def prompt(world):
    world.install()
    samples = {}
    for _ in range(10):
        world.run("claude", "daemon", "stop", "--any")
        for name, argv in (
            ("`claude`", ["claude"]),
            ("`foreground`", ["sbx-claude", "--profile", "foreground"]),
            ("`scrub`", ["sbx-claude", "--profile", "scrub"]),
            ("`background`, starting the supervisor", ["sbx-claude", "--profile", "background"]),
        ):
            samples.setdefault(name, []).append(to_prompt(world, *argv))
        other = world.session("--profile", "background")
        other.pause(2)
        began = time.perf_counter()
        screen = world.session("--profile", "background")
        samples.setdefault("`background`, beside another session", []).append(time.perf_counter() - began)
        for each in (screen, other):
            each.pause(1)
            each.leave()
    beside_the_first(f"Claude Code {tools.NEWEST} to its prompt", {k: v[1:] for k, v in samples.items()}, added)


def to_start(screen):
    """From Enter at `!` until the command runs."""
    command, marked = screen.world.script("echo $EPOCHREALTIME")
    screen.type(command, bang=True)
    began = time.time()
    return float(screen.output(marked)[0]) - began


def command(world):
    world.install()
    rows = []
    for entries in (30, 100, 1000):
        world.sh(f"cd; mkdir -p folder-{{1..{entries * 7 // 10}}} .tool-{{1..{entries * 3 // 10}}}")
        rows.append([str(entries)])
        for route in ROUTES:
            screen = world.session("--profile", route)
            rows[-1].append(spread([to_start(screen) for _ in range(10)][1:])[0])
            screen.leave()
    table(["Entries", *(f"`{route}`" for route in ROUTES)], rows)


def guard(world):
    """Timed inside a real session's sandbox, since outside it the guard refuses."""
    world.install()
    screen = world.session()
    prefix = f"{STATE}/sessions/{world.sessions()[0].name}/prefix"
    typed = world.read(f"{os.path.dirname(prefix)}/env.sh").partition("\n")[0] + " " + "x" * 20_000  # a command's size
    commands = {"`bash -c`": ["bash", "-c", typed], "Through the guard": [prefix, typed]}
    world.write("/srv/timer.py", (Path(__file__).parent / "timer.py").read_text())
    world.write("/srv/timed.json", [commands, 200])
    screen.bang("/usr/bin/python3 /srv/timer.py </srv/timed.json >taken.json")
    beside_the_first("A command", seconds(json.loads(world.read("taken.json"))), added)


def wrapper(world):
    world.install()
    world.write("hook.sh", "#!/bin/sh\n", 0o755)
    world.session()
    prefix = f"{STATE}/sessions/{world.sessions()[0].name}/prefix"
    world.env["CLAUDE_PROJECT_DIR"] = world.cwd
    commands = {
        "`sh -c`": ["sh", "-c", "true"],
        "A free helper": [prefix, "true"],
        "An enclosed helper": [prefix, "./hook.sh"],
    }
    beside_the_first("Through the shell prefix", seconds(timed(world, commands, 60)), added)


def verify(world):
    world.install()
    commands = {f"`{route}`": ["sbx-claude", "sbx", "verify", "--profile", route] for route in ROUTES}
    taken = seconds(timed(world, commands, 5))
    table(["`sbx verify`", "Median", "Middle half"], [[name, *spread(each)] for name, each in taken.items()])


def vm(world):
    engines.with_podman(world.install())
    world.sh("sbx-claude --profile guest -p hi", timeout=900)
    image = json.loads(world.sh("sbx-claude --profile guest sbx vm status --json"))["image"]
    samples = [(to_prompt(world, "claude"), to_prompt(world, "sbx-claude", "--profile", "guest")) for _ in range(10)]
    names = ("`claude`", "`vm`, rootless podman")
    beside_the_first("To the prompt", dict(zip(names, zip(*samples[1:], strict=True), strict=True)), added)

    world.write("/tmp/quick/claude", EXITS_AT_ONCE, 0o755)
    world.write("/tmp/quick/Containerfile", f"FROM {image}\nCOPY claude /usr/local/bin/claude\n")
    world.sh("podman build -q -t quick /tmp/quick")
    engines.guest_profile(world, "quick", backend="podman", image="localhost/quick")
    commands = {
        "`podman run --rm`": f"podman run --rm --network=host --userns=keep-id --user={UID} quick claude".split(),
        "`sbx-claude`, guest running": ["sbx-claude", "--profile", "quick", "-p"],
    }
    beside_the_first("Onto a guest's `claude` that exits at once", seconds(timed(world, commands, 15)), added)


PARTS = {part.__name__: part for part in (launch, scale, prompt, command, guard, wrapper, relay, verify, vm)}

if sys.platform != "linux" or not shutil.which("bwrap") or not PARTS.keys() >= set(sys.argv[1:]):
    sys.exit(f"The benchmark needs Linux and bubblewrap. Its parts are {', '.join(PARTS)}.")
become_root("-m", "bench", *sys.argv[1:])
print(f"{os.cpu_count()} cores, {os.uname().machine}, Python {sys.version.split()[0]}")
for name in sys.argv[1:] or PARTS:
    with closing(World()) as made:
        PARTS[name](made)
