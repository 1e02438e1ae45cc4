"""STOMP byte by byte, bare and over WebSocket: framing, limits and endings."""

import time
from contextlib import closing

import pytest
import websocket
from drivers.common import bodies, numbered, unique
from drivers.frames import Bare, Web, connect_frame, encode


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"SHOUT\n\n\0", '"SHOUT" is no STOMP command'),
        (b"SEND\nno colon\n\n\0", "name:value"),
        (b"SEND\nname:\xff\n\n\0", "UTF-8"),
        (b"SEND\nname:" + b"x" * 300_000, "longer than 32767"),
        (b"SEND\n" + b"name:value\n" * 50_000, "1000 headers"),
        (b"SEND\ncontent-length:many\n\n\0", "content-length"),
        (b"SEND\ncontent-length:99999999999\n\n", "limit on a message"),
        ("SEND\ncontent-length:2\n\n订单\0".encode(), "not its characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_ends_only_its_connection_and_what_came_before_counts(dial, stomp, sent, cause):
    queue, bystander, peer = stomp.queue(), stomp.connect(), dial().login()
    bystander.subscribe(queue)
    peer.write(encode("SEND", {"destination": queue, "receipt": "1", "persistent": "true"}, b"before") + sent)
    assert peer.next().headers == {"receipt-id": "1"}
    assert cause in peer.last_words()
    assert bystander.messages.next().body == b"before"


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (encode("SEND", {"destination": "/queue/early"}), "first frame must be CONNECT"),
        (connect_frame("2.0"), "none of 1.0, 1.1 and 1.2"),
        (connect_frame(**{"heart-beat": "often"}), "heart-beat"),
        (connect_frame(login="nobody"), "the user name or the password is wrong"),
        (b"CONNECT\n\n" + b"x" * 300_000, "without logging in"),
        (b"AMQP\0\0\x09\x01", "another protocol"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_beginning_is_named(dial, sent, cause):
    peer = dial()
    peer.write(sent)
    assert cause in peer.last_words()


def test_nothing_behind_a_refused_login_is_carried_out(dial, stomp):
    queue, peer = stomp.queue(), dial()
    peer.write(connect_frame(passcode="wrong") + encode("SEND", {"destination": queue}))
    peer.last_words()
    assert stomp.drain(queue, 0) == []


def test_a_client_need_wait_for_nothing_and_may_hang_up_at_once(stomp):
    queue, sent = stomp.queue(), [b"x" * 3_000_000, *numbered(500)]
    with closing(Bare()) as peer:
        frames = [encode("SEND", {"destination": queue, "persistent": "true"}, body) for body in sent]
        peer.write(connect_frame() + b"".join(frames))
        assert peer.next().command == "CONNECTED"
    assert bodies(stomp.drain(queue, len(sent))) == sent


def test_frames_may_be_cut_anywhere_and_end_their_lines_as_on_windows(dial):
    queue, peer = f"/queue/{unique()}", dial().login()
    for byte in f"SUBSCRIBE\r\nid:1\r\ndestination:{queue}\r\n\r\n\0\r\nSEND\ndestination:{queue}\n\né\0".encode():
        peer.write(bytes([byte]))
    assert peer.next().body == "é".encode()


def test_disconnect_is_answered_last_and_closes(dial):
    peer = dial().login()
    send = encode("SEND", {"destination": f"/queue/{unique()}", "persistent": "true", "receipt": "sent"})
    peer.write(send + encode("DISCONNECT", {"receipt": "gone"}))
    assert [peer.next().headers["receipt-id"] for _ in range(2)] == ["sent", "gone"]
    assert peer.next() is None


def test_heart_beats_keep_a_connection_and_their_absence_ends_it(dial):
    peer = dial().login(**{"heart-beat": "700,0"})
    for _ in range(20):
        peer.write(b"\n")
        time.sleep(0.1)
    peer.tell("BEGIN", {"transaction": "1", "receipt": "alive"})
    assert peer.next().command == "RECEIPT"
    assert "not even a heart-beat" in peer.last_words()


def test_version_1_0_needs_no_ids_and_no_header_can_break_its_frames(dial, stomp):
    queue, peer = stomp.queue(), dial().login("1.0")
    stomp.connect().send(queue, b"x", {"note": "a\nredelivered:true", "path": "C:\\new"})
    peer.tell("SUB", {"destination": f" {queue} ", "ack": "client"})
    headers = peer.next().headers
    assert (headers["note"], headers["path"]) == ("a\\nredelivered:true", "C:\\new")
    assert not {"redelivered", "subscription", "ack"} & headers.keys()
    peer.tell("ACK", {"message-id": headers["message-id"]})
    peer.tell("UNSUBSCRIBE", {"destination": queue, "receipt": "1"})
    assert peer.next().command == "RECEIPT"
    assert stomp.drain(queue, 0) == []


def test_websocket_gives_each_frame_a_message_of_text_unless_it_is_binary():
    with closing(Web(subprotocols=["v10.stomp", "v12.stomp"])) as peer:
        assert peer.socket.getsubprotocol() == "v12.stomp"
        to = {"destination": f"/queue/{unique()}"}
        peer.login().socket.send((encode("SEND", to, "é".encode()) + encode("SUBSCRIBE", to | {"id": 1})).decode())
        peer.tell("SEND", to, b"\xff")
        for opcode, end in ((websocket.ABNF.OPCODE_TEXT, "é\0".encode()), (websocket.ABNF.OPCODE_BINARY, b"\xff\0")):
            kind, data = peer.socket.recv_data()
            assert (kind, data.count(b"MESSAGE"), data.endswith(end)) == (opcode, 1, True)


def test_only_a_listed_web_page_may_connect():
    with closing(Web(origin="https://app.example")) as peer:
        peer.login()
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        Web(origin="https://other.example")
