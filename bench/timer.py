"""Time commands in turn, so that each sees the same machine. Runs inside a world; reads and prints JSON."""

import json
import os
import sys
import time

SETTLE_SECONDS = 0.03  # a launch leaves a process that tidies up, which must not slow the next command


def once(argv):
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)]
    began = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{argv} failed")
    time.sleep(SETTLE_SECONDS)
    return seconds, usage.ru_maxrss


commands, rounds = json.load(sys.stdin)
taken = [{name: once(argv) for name, argv in commands.items()} for _ in range(2 + rounds)][2:]
json.dump({name: [each[name] for each in taken] for name in commands}, sys.stdout)
