"""AMQP 0-9-1 frame by frame: what no client library would send costs only its own connection or channel."""

import socket
import struct
from contextlib import closing

import pytest
from drivers.common import AMQP_PORT, HOST, PASSWORD, PATIENCE, USER, bodies, eventually, numbered, unique
from pika import frame, spec

PROTOCOL = b"AMQP\0\0\x09\x01"


def raw(kind, payload, channel=1, end=b"\xce"):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + end


def method(content, channel=1):
    return frame.Method(channel, content).marshal()


def header(size, table=None):
    properties = b"\0\0" if table is None else b"\x20\0" + table
    return raw(2, struct.pack(">HHQ", 60, 0, size) + properties)


def publish(queue="", body=None):
    start = method(spec.Basic.Publish(routing_key=queue))
    return start if body is None else start + header(len(body)) + raw(3, body)


def nested(depth):
    """A table with tables so deep in it."""
    return b"".join(struct.pack(">I", 7 * level) + b"\x01kF" for level in range(depth, 0, -1)) + bytes(4)


class Socket:
    def __init__(self):
        self.socket = socket.create_connection((HOST, AMQP_PORT), PATIENCE)
        self.input = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def next(self):
        """The next method. Content and heartbeats are passed over."""
        while True:
            start = self.input.read(7)
            _, decoded = frame.decode_frame(start + self.input.read(struct.unpack(">BHI", start)[2] + 1))
            if isinstance(decoded, frame.Method):
                return decoded.method

    def call(self, content, channel=1):
        self.send(method(content, channel))
        return self.next()

    def greet(self):
        self.send(PROTOCOL)
        self.next()

    def open(self, **start):
        self.greet()
        start = {"mechanism": "PLAIN", "response": f"\0{USER}\0{PASSWORD}"} | start
        tune = self.call(spec.Connection.StartOk({}, **start), 0)
        self.send(method(spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0), 0))
        self.call(spec.Connection.Open("/"), 0)
        assert isinstance(self.call(spec.Channel.Open()), spec.Channel.OpenOk)

    def expect_end(self, code):
        close = self.next()
        assert (type(close), close.reply_code) == (spec.Connection.Close, code), close
        self.send(method(spec.Connection.CloseOk(), 0))
        assert self.input.read() == b""

    def close(self):
        self.input.close()
        self.socket.close()


@pytest.fixture
def peer():
    with closing(Socket()) as connected:
        yield connected


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x01\x01\0\x0a"])
def test_another_protocol_is_told_which_is_spoken(peer, greeting):
    peer.send(greeting)
    assert peer.input.read() == PROTOCOL


BEFORE_LOGIN = {
    "large frame": (struct.pack(">BHI", 1, 0, 100_000), 501),
    "deep table": (raw(1, struct.pack(">HH", 10, 11) + nested(2000), 0), 502),
    "deep login": (method(spec.Connection.StartOk({}, "AMQPLAIN", nested(2000)[4:]), 0), 502),
    "unknown mechanism": (method(spec.Connection.StartOk({}, "GSSAPI", ""), 0), 503),
    "no certificate": (method(spec.Connection.StartOk({}, "EXTERNAL", ""), 0), 403),
    "no login": (method(spec.Connection.Open("/"), 0), 503),
    "early channel": (method(spec.Channel.Open()), 504),
}


@pytest.mark.parametrize(("sent", "code"), BEFORE_LOGIN.values(), ids=BEFORE_LOGIN)
def test_a_bad_handshake_is_answered_with_its_code(peer, sent, code):
    peer.greet()
    peer.send(sent)
    peer.expect_end(code)


AFTER_LOGIN = {
    "unknown type": (raw(9, b""), 501),
    "bad end": (raw(8, b"", 0, end=b"\0"), 501),
    "endless frame": (struct.pack(">BHI", 2, 1, 2**32 - 1), 501),
    "long body": (publish() + header(1) + raw(3, b"xx"), 501),
    "cut method": (raw(1, struct.pack(">HHH", 60, 40, 0)), 501),
    "unknown method": (raw(1, struct.pack(">HH", 60, 999)), 501),
    "deep headers": (publish() + header(0, nested(18_000)), 502),
    "deep arguments": (raw(1, struct.pack(">HHHBB", 50, 10, 0, 0, 0) + nested(18_000)), 502),
    "endless headers": (publish() + header(0, struct.pack(">IBcI", 100_006, 0, b"A", 100_000) + b"V" * 100_000), 502),
    "broker's method": (method(spec.Basic.GetEmpty()), 503),
    "closed channel": (method(spec.Tx.Select(), 2), 504),
    "second open": (method(spec.Channel.Open()), 504),
    "stray body": (raw(3, b"x"), 505),
    "method in content": (publish() + method(spec.Tx.Select()), 505),
    "channel too high": (method(spec.Channel.Open(), 2048), 530),
    "immediate": (method(spec.Basic.Publish(immediate=True)) + header(0), 540),
}


@pytest.mark.parametrize(("sent", "code"), AFTER_LOGIN.values(), ids=AFTER_LOGIN)
def test_a_bad_frame_ends_only_its_connection_and_returns_what_it_held(amqp, peer, sent, code):
    queue = amqp.queue(holding=[b"held"])
    peer.open()
    peer.call(spec.Basic.Get(queue=queue))
    peer.send(sent)
    peer.expect_end(code)
    assert bodies(amqp.drain(queue, 1)) == [b"held"]


def test_a_message_past_the_limit_is_refused_before_its_body_and_the_channel_can_be_reopened(peer):
    peer.open()
    peer.send(publish() + header(2**63) + raw(3, b"x"))
    assert peer.next().reply_code == 406
    peer.send(method(spec.Channel.CloseOk()))
    assert isinstance(peer.call(spec.Channel.Open()), spec.Channel.OpenOk)


def test_headers_at_the_limit_of_nesting_survive_a_dead_letter_exchange(amqp, peer):
    queue, dead = amqp.dead_lettering_queue({"x-message-ttl": 0})
    peer.open()
    peer.send(publish(queue) + header(0, nested(16)))
    assert str(amqp.drain(dead, 1)[0].properties.headers).count("'k'") == 16


def test_amqplain_logs_in(peer):
    fields = {"LOGIN": USER, "PASSWORD": PASSWORD}.items()
    table = (struct.pack(f">B{len(k)}scI{len(v)}s", len(k), k.encode(), b"S", len(v), v.encode()) for k, v in fields)
    peer.open(mechanism="AMQPLAIN", response=b"".join(table))


def test_a_client_that_never_waits_is_served_in_order_even_after_it_hangs_up(amqp, peer):
    queue = unique()
    peer.open()
    declare = method(spec.Queue.Declare(queue=queue, arguments={"x-expires": 600_000}, nowait=True))
    purge = method(spec.Queue.Purge(queue=queue, nowait=True))
    peer.send(declare + publish(queue, b"purged") + purge + b"".join(publish(queue, body) for body in numbered(20)))
    peer.socket.shutdown(socket.SHUT_WR)
    eventually(lambda: amqp.exists(queue))
    assert bodies(amqp.drain(queue, 20)) == numbered(20)


def test_both_sides_may_close_a_channel_at_once(peer):
    peer.open()
    peer.send(method(spec.Basic.Get(queue=unique())) + method(spec.Channel.Close(200, "", 0, 0)))
    assert [type(peer.next()), type(peer.next())] == [spec.Channel.Close, spec.Channel.CloseOk]
    peer.send(method(spec.Channel.CloseOk()))
    assert isinstance(peer.call(spec.Channel.Open()), spec.Channel.OpenOk)
