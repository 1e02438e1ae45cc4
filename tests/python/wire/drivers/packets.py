"""MQTT 5 written by hand, bare or over WebSocket, to see and to send every packet."""

import socket
from collections.abc import Callable
from typing import NamedTuple

import websocket
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from .common import HOST, MQTT_PORT, PASSWORD, PATIENCE, USER, unique

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(1, 8)
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(8, 15)
URL = f"ws://{HOST}:{MQTT_PORT}/mqtt"


def short(number):
    return number.to_bytes(2, "big")


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return short(len(data)) + data


def packet(kind, body=b"", flags=None):
    flags = (2 if kind in (PUBREL, SUBSCRIBE, UNSUBSCRIBE) else 0) if flags is None else flags
    return bytes([kind << 4 | flags]) + VariableByteIntegers.encode(len(body)) + body


def pack(kind, named):
    properties = Properties(kind)
    for name, value in named.items():
        setattr(properties, name, value)
    return properties.pack()


def unpack(kind, data):
    """The properties by name, and what follows them."""
    if not data:
        return {}, b""
    properties, length = Properties(kind).unpack(data)
    names = (name.replace(" ", "") for name in properties.names)
    return {name: getattr(properties, name) for name in names if hasattr(properties, name)}, data[length:]


def connect_packet(client_id=None, clean=True, will=None, keepalive=60, **properties):
    """A will is a topic, a payload and properties; it is of QoS 1."""
    flags = 0xC0 | clean << 1 | (0x0C if will else 0)
    body = string("MQTT") + bytes([5, flags]) + short(keepalive) + pack(CONNECT, properties)
    body += string(unique() if client_id is None else client_id)
    if will:
        body += pack(PacketTypes.WILLMESSAGE, will[2]) + string(will[0]) + string(will[1])
    return packet(CONNECT, body + string(USER) + string(PASSWORD))


def publish_packet(topic, payload, qos=0, number=1, retain=False, **properties):
    body = string(topic) + (short(number) if qos else b"") + pack(PUBLISH, properties) + payload
    return packet(PUBLISH, body, qos << 1 | retain)


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    number: int
    retain: bool
    dup: bool
    properties: dict


class Peer:
    unread = b""
    write: Callable[[bytes], object]

    def read(self):
        raise NotImplementedError

    def next(self):
        """The first byte and the body of the next packet; None once the broker has hung up."""
        while True:
            if any(byte < 0x80 for byte in self.unread[1:5]):
                length, size = VariableByteIntegers.decode(self.unread[1:5])
                if len(self.unread) >= (end := 1 + size + length):
                    taken, self.unread = self.unread[:end], self.unread[end:]
                    return taken[0], taken[1 + size :]
            if not (more := self.read()):
                return None
            self.unread += more

    def expect(self, kind):
        first, body = self.next()
        assert first >> 4 == kind, (first, body)
        return body

    def login(self, *arguments, **options):
        self.write(connect_packet(*arguments, **options))
        body = self.expect(CONNACK)
        assert body[1] == 0, body
        self.session_present, self.terms = bool(body[0]), unpack(CONNACK, body[2:])[0]
        return self

    def subscribe(self, *filters, **properties):
        """Takes (filter, options) pairs, and returns the code for each."""
        wanted = b"".join(string(name) + bytes([options]) for name, options in filters)
        self.write(packet(SUBSCRIBE, short(9) + pack(SUBSCRIBE, properties) + wanted))
        return list(unpack(SUBACK, self.expect(SUBACK)[2:])[1])

    def unsubscribe(self, *filters):
        self.write(packet(UNSUBSCRIBE, short(9) + b"\0" + b"".join(map(string, filters))))
        return list(unpack(UNSUBACK, self.expect(UNSUBACK)[2:])[1])

    def publish(self, topic, payload, qos=1, **options):
        """Returns the reason code, once the exchange is complete."""
        self.write(publish_packet(topic, payload, qos, **options))
        answer = self.expect(PUBACK if qos == 1 else PUBREC)
        code = answer[2] if answer[2:] else 0
        if qos == 2 and code < 0x80:
            self.answer(PUBREL, 1)
            self.expect(PUBCOMP)
        return code

    def answer(self, kind, number, code=0):
        self.write(packet(kind, short(number) + bytes([code])))

    def receive(self):
        first, body = self.next()
        assert first >> 4 == PUBLISH, (first, body)
        qos, end = first >> 1 & 3, 2 + int.from_bytes(body[:2], "big")
        number = int.from_bytes(body[end : end + 2], "big") if qos else 0
        properties, payload = unpack(PUBLISH, body[end + (2 if qos else 0) :])
        return Message(body[2:end].decode(), payload, qos, number, bool(first & 1), bool(first & 8), properties)

    def expect_nothing(self):
        """Nothing comes before the answer to a request that the broker takes in turn."""
        assert self.unsubscribe("nothing") == [0x11]
        assert self.unsubscribe("nothing") == [0x11]

    def leave(self, code=0, **properties):
        self.write(packet(DISCONNECT, bytes([code]) + pack(DISCONNECT, properties)))
        assert self.next() is None

    def last_words(self, kind=DISCONNECT):
        """The code and the reason of a DISCONNECT or CONNACK, after which the broker must hang up."""
        body = self.expect(kind)[kind == CONNACK :]
        assert self.next() is None
        return body[0], unpack(kind, body[1:])[0].get("ReasonString")


class Bare(Peer):
    def __init__(self):
        self.socket = socket.create_connection((HOST, MQTT_PORT), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.write, self.close = self.socket.sendall, self.socket.close

    def read(self):
        return self.socket.recv(1 << 20)


class Web(Peer):
    def __init__(self, **options):
        self.socket = websocket.create_connection(
            URL, timeout=PATIENCE, subprotocols=["mqtt"], http_no_proxy=["*"], **options
        )
        self.write, self.close = self.socket.send_binary, self.socket.shutdown

    def read(self):
        opcode, data = self.socket.recv_data()
        assert opcode != websocket.ABNF.OPCODE_TEXT
        return b"" if opcode == websocket.ABNF.OPCODE_CLOSE else data
