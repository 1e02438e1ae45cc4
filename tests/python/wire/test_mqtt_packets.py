"""Packets that are cut, bad or too large, bare and over WebSocket."""

import pytest
import websocket
from drivers.common import unique
from drivers.packets import (
    CONNACK,
    CONNECT,
    DISCONNECT,
    PINGREQ,
    PINGRESP,
    PUBACK,
    PUBLISH,
    SUBSCRIBE,
    Bare,
    Web,
    connect_packet,
    packet,
    publish_packet,
    string,
)

both_ways = pytest.mark.parametrize("transport", [Bare, Web], ids=["tcp", "websocket"])
MALFORMED, PROTOCOL_ERROR, TOO_LARGE = 0x81, 0x82, 0x95
BAD = {
    "a reserved kind": (b"\0\0", MALFORMED),
    "an endless length": (b"\x30\xff\xff\xff\xff\xff", MALFORMED),
    "QoS 3": (packet(PUBLISH, string("a") + b"\0\1\0", 6), MALFORMED),
    "packet number 0": (publish_packet("a", b"", 1, number=0), MALFORMED),
    "a wildcard in a topic": (publish_packet("a/+", b""), MALFORMED),
    "a topic that is not UTF-8": (publish_packet(b"\xff", b""), MALFORMED),
    "text that is not UTF-8": (publish_packet("a", b"\xff", PayloadFormatIndicator=1), MALFORMED),
    "a line break in a topic": (publish_packet("a\n", b""), MALFORMED),
    "a NUL in a property": (publish_packet("a", b"", UserProperty=[("a", "\0")]), MALFORMED),
    "a noncharacter in a property": (publish_packet("a", b"", ContentType="\uffff"), MALFORMED),
    "a topic longer than its packet": (packet(PUBLISH, b"\0\x09a"), MALFORMED),
    "a PINGREQ with a body": (packet(PINGREQ, b"x"), MALFORMED),
    "a wildcard within a level": (packet(SUBSCRIBE, b"\0\1\0" + string("a/+b") + b"\0"), MALFORMED),
    "no filter": (packet(SUBSCRIBE, b"\0\1\0"), MALFORMED),
    "no topic": (publish_packet("", b""), PROTOCOL_ERROR),
    "a second CONNECT": (connect_packet(), PROTOCOL_ERROR),
    "a broker's packet": (packet(PINGRESP), PROTOCOL_ERROR),
    "a late expiry": (packet(DISCONNECT, b"\0\5\x11\0\0\0\1"), PROTOCOL_ERROR),
    "an unknown alias": (publish_packet("", b"", TopicAlias=3), 0x94),
    "a huge message": (b"\x30\xff\xff\xff\x7f", TOO_LARGE),
    "a huge SUBSCRIBE": (b"\x82\x81\x80\x10", TOO_LARGE),
    "huge properties": (publish_packet("a", b"", UserProperty=[("a", "x" * 60_000)] * 5), TOO_LARGE),
    "a refusal at QoS 0": (publish_packet("x" * 1025, b""), 0x90),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_packet_is_named_and_ends_the_connection_after_what_came_before(peer, name):
    topic, watcher = unique(), peer().login()
    watcher.subscribe((topic, 0))
    client = peer().login(will=(topic, b"will", {}))
    bad, expected = BAD[name]
    client.write(publish_packet(topic, b"before") + bad)
    code, reason = client.last_words()
    assert (code, bool(reason)) == (expected, True)
    assert [watcher.receive().payload for _ in range(2)] == [b"before", b"will"]


@both_ways
def test_packets_may_be_cut_and_joined_anywhere(peer, transport):
    topic, client = unique(), peer(transport)
    for byte in connect_packet():
        client.write(bytes([byte]))
    assert client.expect(CONNACK)[1] == 0
    client.subscribe((topic, 0))
    stream = publish_packet(topic, b"one") + publish_packet(topic, b"two") + packet(PUBACK, b"\0\7")
    client.write(stream[:-9])
    client.write(stream[-9:])
    assert [client.receive().payload for _ in range(2)] == [b"one", b"two"]
    client.write(packet(PINGREQ))
    client.expect(PINGRESP)
    client.leave()


@both_ways
def test_what_is_sent_just_before_hanging_up_is_carried_out(peer, transport):
    topic, watcher = unique(), peer().login()
    watcher.subscribe((topic, 0))
    client = peer(transport).login(will=(topic, b"will", {}))
    client.write(publish_packet(topic, b"last") + packet(DISCONNECT))
    client.close()
    assert watcher.receive().payload == b"last"
    watcher.expect_nothing()


@both_ways
@pytest.mark.parametrize("first", [packet(PINGREQ), b"CONNECT\n\n\0", b"\x10\x81\x80\x08", packet(CONNECT, b"\0")])
def test_anything_but_a_connect_of_fair_size_is_hung_up_on(peer, transport, first):
    client = peer(transport)
    client.write(first)
    assert client.next() is None


@pytest.mark.parametrize(
    ("level", "flags", "client_id", "code"), [(9, 2, "a", 1), (4, 0, "", 2), (4, 2, "x" * 1025, 2), (4, 2, "a", 4)]
)
def test_an_old_client_is_refused_in_its_own_words(peer, level, flags, client_id, code):
    client = peer()
    client.write(packet(CONNECT, string("MQTT") + bytes([level, flags, 0, 60]) + string(client_id)))
    assert (client.expect(CONNACK), client.next()) == (bytes([0, code]), None)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"AuthenticationMethod": "SCRAM-SHA-1"}, 0x8C),
        ({"will": ("x" * 1025, b"", {})}, 0x90),
        ({"will": ("a", b"", {"ContentType": "\0"})}, MALFORMED),
    ],
)
def test_a_connect_that_cannot_be_honoured_is_refused(peer, options, code):
    client = peer()
    client.write(connect_packet(**options))
    assert client.last_words(CONNACK)[0] == code


def test_only_listed_web_pages_may_connect():
    page = Web(origin="https://app.example").login()
    assert page.socket.getsubprotocol() == "mqtt"
    page.close()
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        Web(origin="https://other.example")
