"""AMQP 0-9-1: publisher confirms, returns, transactions and message content."""

import datetime
import decimal
import random
import struct

import pika
import pytest
from drivers.amqp091 import Consumer, channel_error, flags, persistent, round_trip
from drivers.common import USER, bodies, eventually, numbered, unique
from drivers.pipeline import Pipeline, Publish


def test_pipelined_publishes_are_each_confirmed_once_and_kept_in_order(amqp):
    queue, sent = amqp.queue(), numbered(1000)
    result = Pipeline([Publish("", queue, body) for body in sent])
    assert result.numbers("ack") == list(range(1, 1001))
    assert bodies(Consumer(amqp.channel(), queue, auto_ack=True).exactly(1000)) == sent


def test_confirm_numbers_start_at_one_from_confirm_select(amqp):
    queue = amqp.queue()
    result = Pipeline([Publish("", queue, b"after")], before_select=[Publish("", queue, b"early")])
    assert result.events == [("ack", 1)]
    assert bodies(amqp.drain(queue, 2)) == [b"early", b"after"]


def test_confirmed_message_is_already_in_every_target_queue(amqp):
    exchange = amqp.exchange("fanout")
    queues = [amqp.bound_queue(exchange) for _ in range(2)]
    reader = amqp.connect().channel()
    for body in numbered(10):
        amqp.publish(exchange, "", body)
        assert [reader.basic_get(queue, auto_ack=True)[2] for queue in queues] == [body, body]


def test_unroutable_message_is_confirmed_and_not_returned_unless_mandatory(amqp):
    assert Pipeline([Publish(amqp.exchange("direct"), "nobody", b"x")]).events == [("ack", 1)]


def test_mandatory_return_arrives_before_a_positive_confirm():
    result = Pipeline([Publish("", unique(), b"lost", mandatory=True)])
    assert result.events == [("return", b"lost"), ("ack", 1)]


def test_multiple_confirms_never_overtake_a_return(amqp):
    queue, sent = amqp.queue(), numbered(90)
    lost = sent[::3]
    result = Pipeline([Publish("", unique() if b in lost else queue, b, True) for b in sent])
    assert result.numbers("ack") == list(range(1, 91))
    assert result.numbers("return") == sorted(lost)
    for body in lost:
        assert result.events.index(("return", body)) < result.events.index(("ack", int(body) + 1))
    assert amqp.ready(queue) == 60


def test_return_carries_312_and_the_whole_message_without_confirm_mode(amqp):
    exchange, channel, returns = amqp.exchange("direct"), amqp.channel(), []
    channel.add_on_return_callback(lambda _channel, *returned: returns.append(returned))
    sent = persistent(correlation_id="order-7", headers={"attempt": 2})
    channel.basic_publish(exchange, "nobody", b"payload", sent, mandatory=True)
    eventually(lambda: len(returns), 1, pause=amqp.connection.process_data_events)
    method, properties, body = returns[0]
    assert (method.reply_code, method.reply_text) == (312, "NO_ROUTE")
    assert (method.exchange, method.routing_key) == (exchange, "nobody")
    assert (vars(properties), body) == (vars(sent), b"payload")


def test_full_queue_with_reject_publish_nacks_until_there_is_room(amqp):
    queue = amqp.queue({"x-max-length": 2, "x-overflow": "reject-publish"})
    result = Pipeline([Publish("", queue, body) for body in numbered(5)])
    assert (result.numbers("ack"), result.numbers("nack")) == ([1, 2], [3, 4, 5])
    assert bodies(amqp.drain(queue, 2)) == [b"0", b"1"]
    assert Pipeline([Publish("", queue, b"room")]).events == [("ack", 1)]


def test_a_fan_out_with_one_full_queue_is_nacked_and_reaches_the_others(amqp):
    exchange, full = amqp.exchange("fanout"), amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    other = amqp.bound_queue(exchange)
    amqp.admin.queue_bind(full, exchange)
    assert Pipeline([Publish(exchange, "", b"x")]).events == [("nack", 1)]
    assert bodies(amqp.drain(other, 1)) == [b"x"]


def test_publish_to_a_missing_exchange_is_404(amqp):
    with channel_error(404):
        amqp.publish(unique(), "key", b"x")


@pytest.mark.parametrize("bad", [{"user_id": "somebody-else"}, {"expiration": "soon"}], ids=str)
def test_publish_with_an_invalid_property_is_406(amqp, bad):
    queue = amqp.queue()
    with channel_error(406):
        amqp.publish("", queue, b"x", **bad)


def test_transaction_publishes_on_commit_and_discards_on_rollback(amqp):
    queue, channel = amqp.queue(), amqp.channel()
    channel.tx_select()
    channel.basic_publish("", queue, b"discarded")
    channel.tx_rollback()
    channel.basic_publish("", queue, b"a")
    channel.basic_publish("", queue, b"b")
    round_trip(channel)
    assert amqp.ready(queue) == 0
    channel.tx_commit()
    assert bodies(amqp.drain(queue, 2)) == [b"a", b"b"]


def test_rollback_undoes_an_ack_but_does_not_requeue(amqp):
    queue, channel = amqp.queue(holding=numbered(2)), amqp.channel()
    channel.tx_select()
    consumer = Consumer(channel, queue)
    committed, undone = consumer.take(2)
    channel.basic_ack(committed.tag)
    channel.tx_commit()
    channel.basic_ack(undone.tag)
    channel.tx_rollback()
    consumer.expect_nothing()
    channel.close()
    assert flags(amqp.drain(queue, 1)) == [(b"1", True)]


def test_transaction_misuse_is_406(amqp):
    with channel_error(406):
        amqp.channel().tx_commit()
    confirming = amqp.channel()
    confirming.confirm_delivery()
    with channel_error(406):
        confirming.tx_select()


def test_every_property_survives(amqp):
    queue = amqp.queue()
    sent = persistent(
        content_type="application/json",
        content_encoding="gzip",
        headers={"tenant": "north"},
        priority=7,
        correlation_id="correlation",
        reply_to="replies",
        expiration="600000",
        message_id="message",
        timestamp=1_700_000_000,
        type="order.created",
        user_id=USER,
        app_id="checkout",
    )
    amqp.admin.basic_publish("", queue, b"{}", sent)
    assert vars(amqp.drain(queue, 1)[0].properties) == vars(sent)


def test_empty_body_survives_and_absent_properties_stay_absent(amqp):
    queue = amqp.queue()
    amqp.admin.basic_publish("", queue, b"")
    [delivery] = amqp.drain(queue, 1)
    assert (delivery.body, vars(delivery.properties)) == (b"", vars(pika.BasicProperties()))


def test_header_table_types_survive(amqp):
    queue = amqp.queue()
    headers = {
        "text": "可靠抵达",
        "bytes": b"\x00\xff\xfe",
        "bool": True,
        "int": -(2**31),
        "long": 2**62,
        "decimal": decimal.Decimal("12.34"),
        "time": datetime.datetime(2024, 5, 6, 7, 8, 9, tzinfo=datetime.UTC),
        "void": None,
        "array": [1, "two", [False], {"k": "v"}],
        "table": {"inner": {"depth": 2}, "empty": {}},
    }
    amqp.publish("", queue, b"x", headers=headers)
    received = amqp.drain(queue, 1)[0].properties.headers
    assert received == headers
    assert received["bool"] is True


def test_numeric_header_types_of_other_clients_survive(amqp):
    """pika reads these field types but never writes them. Note that `s` is a 16-bit integer."""
    fields: dict = {"b": ("b", 7), "B": ("B", 9), "s": ("h", -300), "u": ("H", 60_000)}
    fields |= {"i": ("I", 4_000_000_000), "f": ("f", 1024.0), "d": ("d", -(2.0**40))}
    table = b"".join(
        b"\x01" + 2 * kind.encode() + struct.pack(">" + layout, value) for kind, (layout, value) in fields.items()
    )

    class HandEncoded(pika.BasicProperties):
        def encode(self):
            return [struct.pack(">HI", self.FLAG_HEADERS, len(table)), table]

    queue = amqp.queue()
    amqp.admin.basic_publish("", queue, b"x", HandEncoded())
    expected = {kind: value for kind, (_, value) in fields.items()}
    assert amqp.drain(queue, 1)[0].properties.headers == expected


def test_bodies_around_and_beyond_the_frame_size_survive(amqp):
    one_frame = 131_072 - 8
    sizes = (one_frame - 1, one_frame, one_frame + 1, 3_000_000)
    sent = [random.randbytes(size) for size in sizes]
    received = bodies(amqp.drain(amqp.queue(holding=sent), len(sent)))
    assert [a == b for a, b in zip(received, sent, strict=True)] == [True] * len(sent)
