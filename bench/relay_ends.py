"""The two ends of the relay's benchmark, which run in a world: `server PORT` and `client PORT`."""

import json
import socket
import statistics
import sys
import threading
import time

BLOCK, BLOCKS = 1 << 20, 256
BUFFER = bytearray(BLOCK)


def answer(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection:
        while asked := connection.recv(1):
            for part in [BUFFER] * BLOCKS if asked == b"*" else [asked]:
                connection.sendall(part)


def server(port):
    listening = socket.create_server(("127.0.0.1", port))
    while True:
        threading.Thread(target=answer, args=[listening.accept()[0]]).start()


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
        size -= connection.recv_into(BUFFER) or sys.exit("the connection was closed")


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    ask(connection)
    return connection


def client(port):
    kept = connect(port)
    opening = timed(lambda: connect(port).close(), 200)
    print(json.dumps([opening, timed(lambda: ask(kept), 5000), timed(lambda: ask(kept, b"*", BLOCK * BLOCKS), 5)]))


if __name__ == "__main__":
    {"server": server, "client": client}[sys.argv[1]](int(sys.argv[2]))
