"""AMQP 1.0 frame by frame, for what no client library would send."""

import socket
import struct

from proton import Data, Described, symbol, ubyte, uint, ulong

from .common import AMQP_PORT, HOST, PASSWORD, PATIENCE, USER, unique

AMQP, SASL = b"AMQP\0\x01\0\0", b"AMQP\x03\x01\0\0"
OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
ERROR, ACCEPTED, REJECTED, RELEASED, SOURCE, TARGET = 0x1D, 0x24, 0x25, 0x26, 0x28, 0x29
COORDINATOR, DECLARE, DISCHARGE, TRANSACTIONAL = 0x30, 0x31, 0x32, 0x34
MECHANISMS, INIT, CHALLENGE, RESPONSE, OUTCOME = range(0x40, 0x45)


def composite(code, *fields):
    """A plain int among the fields is a uint."""
    return Described(ulong(code), [uint(field) if type(field) is int else field for field in fields])


def encoded(value):
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def value_section(value):
    return encoded(Described(ulong(0x77), value))


def framed(body, channel=0, kind=0):
    return struct.pack(">IBBH", len(body) + 8, 2, kind, channel) + body


def nested(depth):
    inner = b"\x40"
    for _ in range(depth):
        inner = b"\xd0" + struct.pack(">II", len(inner) + 4, 1) + inner
    return inner


def condition(error):
    assert error.descriptor == ERROR
    return error.value[0]


class Socket:
    def __init__(self):
        self._socket = socket.create_connection((HOST, AMQP_PORT), timeout=PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self._socket.makefile("rb")
        self.write = self._socket.sendall
        self.transfers = 0
        self.payload = b""

    def close(self):
        self.input.close()
        self._socket.close()

    def send(self, code, *fields, payload=b"", channel=0):
        self.write(framed(encoded(composite(code, *fields)) + payload, channel, kind=int(code >= MECHANISMS)))

    def body(self):
        size, _ = struct.unpack(">II", self.input.read(8))
        return self.input.read(size - 8)

    def expect(self, code):
        """The fields of the next frame that is not empty, filled up with None."""
        while not (body := self.body()):
            pass
        data = Data()
        self.payload = body[data.decode(body) :]
        frame = data.get_object()
        assert frame.descriptor == code, frame
        self._data = data  # binaries are views of it
        self.transfers += code == TRANSFER
        return frame.value + [None] * 14

    def greet(self):
        self.write(SASL)
        assert self.input.read(8) == SASL
        return list(self.expect(MECHANISMS)[0])

    def log_in(self):
        self.greet()
        self.send(INIT, symbol("PLAIN"), f"\0{USER}\0{PASSWORD}".encode())
        assert self.expect(OUTCOME)[0] == 0
        self.write(AMQP)
        assert self.input.read(8) == AMQP

    def begin(self, frame_bytes=None, idle_ms=None, window=1000):
        self.log_in()
        self.send(OPEN, unique(), None, frame_bytes, None, idle_ms)
        self.send(BEGIN, None, 0, window, 1000)
        opened = self.expect(OPEN)
        self.expect(BEGIN)
        return opened

    def sender(self, target, handle=0, name=None):
        target = composite(TARGET, target) if isinstance(target, str) else target
        self.send(ATTACH, name or unique(), handle, False, None, None, composite(SOURCE), target, None, None, 0)
        self.expect(ATTACH)
        self.expect(FLOW)

    def receiver(self, address, handle=0):
        self.send(ATTACH, unique(), handle, True, None, ubyte(1), composite(SOURCE, address), composite(TARGET))
        self.expect(ATTACH)

    def flow(self, credit, handle=0, count=0, window=1000, echo=False):
        self.send(FLOW, self.transfers, window, 0, 1000, handle, count, credit, None, False, echo)

    def transfer(self, delivery, payload, handle=0, more=False, state=None, aborted=False):
        self.send(TRANSFER, handle, delivery, b"t", 0, False, more, None, state, False, aborted, payload=payload)

    def outcome(self):
        return self.expect(DISPOSITION)[4]

    def refusal(self):
        """The condition with which the broker closes the connection."""
        error = self.expect(CLOSE)[0]
        assert self.input.read() == b""
        return condition(error)
