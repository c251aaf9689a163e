"""A relayed port beside a direct connection: the time to connect, a round trip, and throughput."""

import json
import statistics

SERVER = """
import socket, sys, threading
def answer(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    block = bytes(1 << 20)
    with connection:
        while asked := connection.recv(1):
            for part in [block] * 256 if asked == b"*" else [asked]:
                connection.sendall(part)
listening = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    threading.Thread(target=answer, args=[listening.accept()[0]]).start()
"""
CLIENT = """
import json, socket, statistics, sys, time
def timed(action, rounds):
    samples = []
    for _ in range(rounds):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)
def ask(connection, word=b".", size=1):
    connection.sendall(word)
    while size:
        size -= connection.recv_into(buffer) or sys.exit("the connection was closed")
def connect():
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    ask(connection)
    return connection
buffer = bytearray(1 << 20)
kept = connect()
rounds = [(lambda: connect().close(), 200), (lambda: ask(kept), 5000), (lambda: ask(kept, b"*", 256 << 20), 5)]
print(json.dumps([timed(*each) for each in rounds]))
"""
KNOCK = 'for _ in {1..21}; do s=$EPOCHREALTIME; "${CLAUDE_ENV_FILE%/*}/door" --ports; echo "$s $EPOCHREALTIME"; done'


def relay(world):
    world.install()
    world.write("server.py", SERVER)
    world.write("client.py", CLIENT)
    world.profile("ports", 'extends = "background"\nports = { serve = [7001], reach = [7000] }')
    world.terminal("python3", "server.py", "7000")
    screen = world.session("--profile", "ports")
    screen.type("python3 server.py 7001", bang=True)
    screen.wait(r"ctrl\+b")
    screen.send("\x02")
    screen.wait("background")
    ways = {
        "Direct": (world.sh, 7000),
        "`reach`, from a command": (screen.bang, 7000),
        "`serve`, from the host": (world.sh, 7001),
        "`serve`, from a later command": (screen.bang, 7001),
    }
    print("\n| Connection | Connect and first byte | Round trip | Throughput |\n| --- | --- | --- | --- |")
    for name, (run, port) in ways.items():
        connect, trip, bulk = json.loads(run(f"python3 client.py {port}"))
        print(f"| {name} | {1000 * connect:.1f} ms | {1000 * trip:.2f} ms | {256 / bulk:.0f} MiB/s |", flush=True)
    times = [list(map(float, line.split())) for line in screen.bang(KNOCK).splitlines()]
    print(
        f"\nWith ports, each command starts {1000 * statistics.median(end - began for began, end in times):.0f} ms later."
    )
