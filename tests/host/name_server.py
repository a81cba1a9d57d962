"""A program that answers every question for an IPv4 address with its own."""

import socket
import sys

if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((sys.argv[1], 53))
        print("ready", flush=True)
        record = bytes.fromhex("c00c 0001 0001 0000003c 0004") + socket.inet_aton(sys.argv[1])
        while True:
            query, client = server.recvfrom(512)
            question = query[12 : query.index(0, 12) + 5]
            count = int(question.endswith(b"\0\1\0\1"))
            header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, count, 0, 0, 0, 0])
            server.sendto(header + question + record * count, client)
