"""AMQP 1.0 frame by frame: windows, exact bytes, and input that is broken or past a limit."""

import random
import struct
from contextlib import closing

import pytest
from drivers import frames10 as f
from drivers.common import PASSWORD, USER, bodies, unique
from drivers.frames10 import composite, condition, encoded, framed, nested, value_section
from proton import Described, Message, symbol, timestamp, ulong


@pytest.fixture
def peer():
    with closing(f.Socket()) as connected:
        yield connected


@pytest.mark.parametrize("greeting", [f.AMQP, b"AMQP\x02\x01\0\0"], ids=["no SASL", "TLS upgrade"])
def test_a_client_that_skips_sasl_is_told_to_use_it(peer, greeting):
    peer.write(greeting)
    assert peer.input.read() == f.SASL


@pytest.mark.parametrize("init", [("ANONYMOUS", b""), ("EXTERNAL", b""), ("CRAM-MD5", b""), ("PLAIN", b"\xff")])
def test_only_plain_with_a_password_logs_in(peer, init):
    assert peer.greet() == ["PLAIN"]
    peer.send(f.INIT, symbol(init[0]), init[1])
    assert peer.expect(f.OUTCOME)[0] == 1
    assert peer.input.read() == b""


def test_plain_without_an_initial_response_is_challenged(peer):
    peer.greet()
    peer.send(f.INIT, symbol("PLAIN"))
    peer.expect(f.CHALLENGE)
    peer.send(f.RESPONSE, f"\0{USER}\0{PASSWORD}".encode())
    assert peer.expect(f.OUTCOME)[0] == 0


@pytest.mark.parametrize(
    "sent",
    [struct.pack(">IBBH", 20_000, 2, 1, 0), framed(nested(1500), kind=1), framed(encoded(composite(f.OPEN, "x")))],
    ids=["large", "deep", "open"],
)
def test_a_bad_frame_before_login_ends_the_connection(peer, sent):
    peer.greet()
    peer.write(sent)
    assert peer.input.read() == b""


@pytest.mark.parametrize("fields", [(511,), (None, None, 5)], ids=["frame size", "idle timeout"])
def test_an_open_that_cannot_be_served_is_answered_and_closed(peer, fields):
    peer.log_in()
    peer.send(f.OPEN, unique(), None, *fields)
    assert peer.expect(f.OPEN)[9] == {"amqp:connection-establishment-failed": True}
    assert peer.refusal() == "amqp:not-allowed"


BAD_FRAMES = {
    "large": (struct.pack(">IBBH", 1 << 31, 2, 0, 0), "connection:framing-error"),
    "short": (struct.pack(">IBBH", 4, 2, 0, 0), "connection:framing-error"),
    "offset": (struct.pack(">IBBH", 8, 9, 0, 0), "connection:framing-error"),
    "deep lists": (framed(b"\0\x53\x12" + nested(10_000)), "decode-error"),
    "deep descriptors": (framed(b"\0\x53\x12" * 40_000), "decode-error"),
    "false length": (framed(b"\0\x53\x12\xc0\x06\x01\xb1\xff\xff\xff\xff"), "decode-error"),
    "unknown performative": (framed(encoded(composite(0x19))), "decode-error"),
    "missing field": (framed(encoded(composite(f.ATTACH))), "decode-error"),
    "second open": (framed(encoded(composite(f.OPEN, "x"))), "illegal-state"),
    "second begin": (framed(encoded(composite(f.BEGIN, None, 0, 1, 1))), "illegal-state"),
    "no session": (framed(encoded(composite(f.END)), channel=7), "illegal-state"),
    "high channel": (framed(encoded(composite(f.BEGIN, None, 0, 1, 1)), channel=2048), "connection:framing-error"),
    "no link": (framed(encoded(composite(f.TRANSFER, 9, 0))), "session:unattached-handle"),
    "long transaction id": (
        framed(encoded(composite(f.TRANSFER, 0, 0, b"t", 0, False, True, None, composite(f.TRANSACTIONAL, bytes(33))))),
        "decode-error",
    ),
    "handle in use": (framed(encoded(composite(f.ATTACH, "x", 0, False))), "session:handle-in-use"),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_bad_frame_closes_the_connection_with_its_reason(peer, name):
    sent, reason = BAD_FRAMES[name]
    peer.begin()
    peer.sender(unique())
    peer.write(sent)
    assert peer.refusal() == f"amqp:{reason}"


def test_frames_sent_ahead_on_a_refused_link_are_harmless_and_its_handle_can_be_used_again(peer):
    peer.begin()
    peer.send(f.ATTACH, "refused", 0, False, None, None, None, composite(f.TARGET, "topic://"))
    peer.transfer(0, value_section("ahead"))
    peer.flow(1, echo=True)
    assert peer.expect(f.ATTACH)[6] is None
    assert condition(peer.expect(f.DETACH)[2]) == "amqp:not-found"
    peer.send(f.DETACH, 0, True)
    peer.sender(unique())


BAD_MESSAGES = {
    "no section": b"\xa1\x01x",
    "cut short": value_section("text")[:-1],
    "out of order": value_section("text") + encoded(composite(0x70, True)),
    "two values": value_section(1) + value_section(2),
    "deep body": b"\0\x53\x77" + nested(10_000),
    "deep property": b"\0\x53\x74\xd1" + struct.pack(">II", 7 + len(nested(17)), 2) + b"\xa1\x01k" + nested(17),
    "mistyped header": encoded(composite(0x70, "durable")),
}


@pytest.mark.parametrize("name", BAD_MESSAGES)
def test_a_bad_message_is_rejected_and_the_link_goes_on(peer, name):
    peer.begin()
    peer.sender(unique())
    peer.transfer(0, BAD_MESSAGES[name])
    outcome = peer.outcome()
    assert (outcome.descriptor, condition(outcome.value[0])) == (f.REJECTED, "amqp:decode-error")
    peer.transfer(1, value_section("sound"))
    assert peer.outcome().descriptor == f.ACCEPTED


BODIES = {
    "none": b"",
    "long form": b"\0\x80" + struct.pack(">Q", 0x75) + b"\xb0\0\0\0\x01x",
    "named": encoded(Described(symbol("amqp:amqp-value:*"), symbol("word"))),
    "several data": b"\0\x53\x75\xa0\x01a\0\x53\x75\xa0\x00\0\x53\x75\xa0\x01b",
    "described": value_section(Described(symbol("acme:order"), [1, {2: None}])),
    "array of lists": b"\0\x53\x77\xe0\x08\x02\xc0\x02\x01\x41\x02\x01\x42",
    "endless array": b"\0\x53\x77\xf0\0\0\0\x05\xff\xff\xff\xff\x40",
    "deeper than the model": b"\0\x53\x77" + nested(60),
    "not UTF-8": b"\0\x53\x77\xa1\x01\xff",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_message_arrives_byte_for_byte_but_for_its_delivery_annotations(peer, name):
    header = encoded(composite(0x70, True, None, 3_600_000, True))
    for_one_hop = encoded(Described(ulong(0x71), {symbol("x-opt-hop"): 1}))
    rest = encoded(Described(ulong(0x72), {symbol("x-opt-note"): [1]}))
    rest += encoded(composite(0x73, b"\xffid", None, "elsewhere", None, None, ulong(7), symbol("text/plain")))
    rest += encoded(Described(ulong(0x74), {"nan": float("nan"), "huge": ulong(2**64 - 1), "symbol": symbol("s")}))
    rest += BODIES[name] + encoded(Described(ulong(0x78), {symbol("x-opt-sum"): b"1"}))
    queue = unique()
    peer.begin()
    peer.sender(queue)
    peer.transfer(0, header + for_one_hop + rest)
    assert peer.outcome().descriptor == f.ACCEPTED
    peer.receiver(queue, handle=1)
    peer.flow(1, handle=1)
    peer.expect(f.TRANSFER)
    assert peer.payload == header + rest


def test_frames_of_two_links_interleave_and_an_aborted_message_is_dropped(peer, amqp10):
    queue, (one, two) = unique(), (value_section("one"), value_section("two"))
    peer.begin()
    peer.sender(queue, handle=0)
    peer.sender(queue, handle=1)
    peer.transfer(0, one[:4], more=True)
    peer.transfer(1, two[:2], handle=1, more=True)
    peer.transfer(None, b"", aborted=True)
    peer.transfer(None, two[2:], handle=1)
    assert peer.expect(f.DISPOSITION)[1] == 1
    assert bodies(amqp10.receiver(queue).exactly(1)) == ["two"]


def test_the_session_window_holds_frames_back(peer, amqp10):
    queue = amqp10.queue(holding=["x" * 2000])
    peer.begin(frame_bytes=512, window=0)
    peer.receiver(queue)
    peer.flow(1, window=0)
    received, more = b"", True
    while more:
        peer.send(f.FLOW, peer.transfers, 0, 0, 1000, None, None, None, None, False, True)
        peer.expect(f.FLOW)
        peer.send(f.FLOW, peer.transfers, 1, 0, 1000)
        more = peer.expect(f.TRANSFER)[5]
        assert len(peer.payload) < 512
        received += peer.payload
    message = Message()
    message.decode(received)
    assert message.body == "x" * 2000


def test_the_links_of_a_session_take_turns_at_a_narrow_window(peer):
    topic = f"topic://{unique()}"
    peer.begin(window=0)
    for handle in (0, 1):
        peer.receiver(topic, handle)
        peer.flow(10, handle, window=0)
    peer.sender(topic, handle=2)
    for number in range(4):
        peer.transfer(number, value_section(number), handle=2)
        peer.outcome()
    peer.receiver(unique(), handle=3)  # a round trip, by the end of which both links have their messages
    handles = []
    for _ in range(8):
        peer.send(f.FLOW, peer.transfers, 1, 0, 1000)
        handles.append(peer.expect(f.TRANSFER)[0])
    assert handles in ([0, 1] * 4, [1, 0] * 4)


def test_withdrawn_credit_frees_what_was_not_sent_for_others(peer, amqp10):
    queue = amqp10.queue(holding="abc")
    peer.begin(window=1)
    peer.receiver(queue)
    peer.flow(3, window=1)
    peer.expect(f.TRANSFER)
    peer.flow(0, count=1, window=0)
    others = amqp10.receiver(queue).exactly(2)
    assert [(message.body, message.delivery_count) for message in others] == [("b", 0), ("c", 0)]


def test_any_mix_of_credit_drains_and_outcomes_delivers_each_message_within_the_credit(peer):
    queue, chance, left = unique(), random.Random(1), set(range(150))
    peer.begin()
    peer.sender(queue, handle=1)
    for number in left:
        peer.send(f.TRANSFER, 1, number, b"t", 0, True, payload=value_section(number))
    peer.receiver(queue)
    count = 0
    held: dict = {}
    while left:
        credit, drain = chance.randrange(12), chance.random() < 0.5
        due = min(credit, len(left) - len(held))
        peer.send(f.FLOW, peer.transfers, 1000, 0, 1000, 0, count, credit if drain else due, None, drain)
        for _ in range(due):
            message, delivery = Message(), peer.expect(f.TRANSFER)[1]
            message.decode(peer.payload)
            assert message.body == min(left - set(held.values()))
            held[delivery] = message.body
        count += credit if drain else due
        if drain:
            assert peer.expect(f.FLOW)[5:7] == [count, 0]
        for delivery in chance.sample(list(held), chance.randint(0, len(held))):
            number, outcome = held.pop(delivery), chance.choice([f.ACCEPTED, f.ACCEPTED, f.RELEASED])
            peer.send(f.DISPOSITION, True, delivery, None, False, composite(outcome))
            peer.expect(f.DISPOSITION)
            left -= {number} if outcome == f.ACCEPTED else set()


def test_an_unsettled_outcome_is_settled_by_the_broker(peer, amqp10):
    queue = amqp10.queue(holding="abc")
    peer.begin()
    peer.receiver(queue)
    peer.flow(3)
    ids = [peer.expect(f.TRANSFER)[1] for _ in range(3)]
    peer.send(f.DISPOSITION, True, ids[0], ids[1], False, composite(f.ACCEPTED))
    assert peer.expect(f.DISPOSITION)[:4] == [False, ids[0], ids[1], True]
    peer.close()
    assert [(m.body, m.delivery_count) for m in amqp10.receiver(queue).exactly(1)] == [("c", 1)]


def test_the_answer_to_an_outcome_leaves_out_its_error_and_so_fits_any_frame(peer, amqp10):
    peer.begin(frame_bytes=512)
    peer.receiver(amqp10.queue(holding="a"))
    peer.flow(1)
    rejected = composite(f.REJECTED, composite(f.ERROR, symbol("acme:long"), "x" * 10_000))
    peer.send(f.DISPOSITION, True, peer.expect(f.TRANSFER)[1], None, False, rejected)
    outcome = peer.outcome()
    assert (outcome.descriptor, any(outcome.value)) == (f.REJECTED, False)


@pytest.mark.parametrize("transacted", [False, True], ids=["alone", "in a transaction"])
def test_accepting_a_message_after_its_link_has_ended_is_not_confirmed(peer, amqp10, transacted):
    queue, state = amqp10.queue(holding="a"), composite(f.ACCEPTED)
    peer.begin()
    peer.sender(composite(f.COORDINATOR), handle=1)
    peer.transfer(0, value_section(composite(f.DECLARE)), handle=1)
    transaction = bytes(peer.outcome().value[0])
    peer.receiver(queue)
    peer.flow(1)
    delivery = peer.expect(f.TRANSFER)[1]
    peer.send(f.DETACH, 0, True)
    peer.expect(f.DETACH)
    state = composite(f.TRANSACTIONAL, transaction, state) if transacted else state
    peer.send(f.DISPOSITION, True, delivery, None, False, state)
    assert peer.outcome() is None
    peer.transfer(1, value_section(composite(f.DISCHARGE, transaction)), handle=1)
    assert peer.outcome().descriptor == (f.REJECTED if transacted else f.ACCEPTED)
    assert bodies(amqp10.receiver(queue).take(1)) == ["a"]


def test_what_a_qpid_jms_producer_sends_again_is_stored_once_but_not_what_it_forwards(amqp10):
    queue, own, other = unique(), f"ID:{unique()}:1:1:1", f"ID:{unique()}:1:1:1"
    for ids in ([f"{own}-1", f"{other}-1"], [f"{own}-1", f"{other}-1", f"{own}-2"]):
        with closing(f.Socket()) as peer:
            peer.begin()
            peer.sender(queue, name=f"qpid-jms:sender:{own}:queue://{queue}")
            for delivery, text in enumerate(ids):
                peer.transfer(delivery, bytes(Message(id=text, durable=True).encode()))
                assert peer.outcome().descriptor == f.ACCEPTED
    stored = [message.id for message in amqp10.receiver(queue).exactly(4)]
    assert stored == [f"{own}-1", f"{other}-1", f"{other}-1", f"{own}-2"]


# serde_amqp panics on writing this.
AWKWARD = {symbol("key"): {timestamp(1): b"value"}}
MODIFIED = composite(0x27, True, None, AWKWARD)


@pytest.mark.parametrize("is_receiver", [False, True], ids=["sender", "receiver"])
def test_an_attach_is_answered_whatever_values_its_source_and_target_hold(peer, is_receiver):
    topic, filters = f"topic://{unique()}", AWKWARD | {symbol("no-local"): Described(ulong(0x468C00000003), AWKWARD)}
    source = composite(f.SOURCE, topic, None, None, None, None, AWKWARD, None, filters, MODIFIED)
    target = composite(f.TARGET, topic, None, None, None, None, AWKWARD)
    peer.begin()
    peer.send(f.ATTACH, unique(), 0, is_receiver, None, None, source, target, None, None, 0)
    assert [terminus.value[0] for terminus in peer.expect(f.ATTACH)[5:7]] == [topic, topic]


def test_an_outcome_is_answered_whatever_values_it_holds(peer, amqp10):
    peer.begin()
    peer.receiver(amqp10.queue(holding="a"))
    peer.flow(1)
    peer.send(f.DISPOSITION, True, peer.expect(f.TRANSFER)[1], None, False, MODIFIED)
    assert peer.outcome().value[0] is True


def test_what_was_sent_ahead_of_a_hang_up_is_stored(peer, amqp10):
    queue = unique()
    peer.begin()
    peer.sender(queue)
    for number in range(100):
        peer.send(f.TRANSFER, 0, number, b"t", 0, True, payload=value_section(number))
    peer.close()
    assert bodies(amqp10.receiver(queue, credit=100).take(100)) == list(range(100))


def test_an_idle_client_gets_empty_frames_and_is_given_a_timeout(peer):
    assert peer.begin(idle_ms=100)[4] == 30_000
    assert [peer.body() for _ in range(3)] == [b""] * 3


def test_a_transaction_with_a_refused_message_cannot_commit(peer, amqp10):
    queue = unique()
    peer.begin()
    peer.sender(composite(f.COORDINATOR), handle=1)
    peer.sender(queue)
    peer.transfer(0, value_section(composite(f.DECLARE)), handle=1)
    transaction = bytes(peer.outcome().value[0])
    for delivery, payload, outcome in [(1, value_section("sound"), f.ACCEPTED), (2, b"\xff", f.REJECTED)]:
        peer.transfer(delivery, payload, state=composite(f.TRANSACTIONAL, transaction))
        assert peer.outcome().value[1].descriptor == outcome
    for delivery, reason in [(3, "rollback"), (4, "unknown-id")]:
        peer.transfer(delivery, value_section(composite(f.DISCHARGE, transaction)), handle=1)
        assert condition(peer.outcome().value[0]) == f"amqp:transaction:{reason}"
    amqp10.receiver(queue).expect_nothing()
