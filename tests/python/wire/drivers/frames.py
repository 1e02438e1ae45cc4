"""STOMP written by hand, bare or over WebSocket, for what a client library would not send."""

import socket
from collections.abc import Callable
from typing import NamedTuple

import websocket

from .common import HOST, PASSWORD, PATIENCE, STOMP_PORT, USER

URL = f"ws://{HOST}:{STOMP_PORT}/any/path"


class Frame(NamedTuple):
    command: str
    headers: dict[str, str]
    body: bytes


def encode(command, headers, body=b""):
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    return f"{command}\n{lines}\n".encode() + body + b"\0"


def connect_frame(version="1.2", **headers):
    return encode("CONNECT", {"accept-version": version, "login": USER, "passcode": PASSWORD, **headers})


class Peer:
    unread = b""
    write: Callable[[bytes], object]

    def read(self):
        raise NotImplementedError

    def login(self, version="1.2", **headers):
        self.write(connect_frame(version, **headers))
        assert self.next().command == "CONNECTED"
        return self

    def tell(self, command, headers, body=b""):
        self.write(encode(command, headers, body))

    def next(self):
        """The next frame, with its headers still escaped; None once the broker has hung up."""
        while True:
            head, found, rest = self.unread.lstrip(b"\n").partition(b"\n\n")
            if found:
                command, *lines = head.decode().split("\n")
                headers = dict(line.split(":", 1) for line in lines)
                assert len(headers) == len(lines), lines
                end = rest.find(b"\0", int(headers.get("content-length", 0)))
                if end >= 0:
                    self.unread = rest[end + 1 :]
                    return Frame(command, headers, rest[:end])
            if not (more := self.read()):
                return None
            self.unread += more

    def last_words(self):
        """The text of an ERROR, after which the broker must hang up."""
        frame = self.next()
        assert (frame.command, self.next()) == ("ERROR", None)
        return frame.body.decode()


class Bare(Peer):
    def __init__(self):
        self.socket = socket.create_connection((HOST, STOMP_PORT), timeout=PATIENCE)
        self.write, self.close = self.socket.sendall, self.socket.close

    def read(self):
        return self.socket.recv(1 << 20)


class Web(Peer):
    def __init__(self, **options):
        self.socket = websocket.create_connection(
            URL, timeout=PATIENCE, skip_utf8_validation=True, http_no_proxy=["*"], **options
        )
        self.write, self.close = self.socket.send_binary, self.socket.shutdown

    def read(self):
        opcode, data = self.socket.recv_data()
        return b"" if opcode == websocket.ABNF.OPCODE_CLOSE else data
