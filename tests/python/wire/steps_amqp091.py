"""Steps of the tests in tests/tests/wire/amqp.rs, which do things to the broker between them."""

from drivers.amqp091 import Consumer, channel_error, flags, persistent
from drivers.common import bodies, eventually, numbered

ORDERS = {"x-queue-type": "quorum", "x-dead-letter-exchange": "dead", "x-delivery-limit": 1}


def test_declare_and_publish(amqp):
    channel = amqp.admin
    channel.exchange_declare("dead", "fanout", durable=True)
    channel.exchange_declare("shop", "topic", durable=True, arguments={"alternate-exchange": "dead"})
    channel.queue_declare("orders", durable=True, arguments=ORDERS)
    channel.queue_declare("letters", durable=True)
    channel.queue_bind("orders", "shop", "order.*")
    channel.queue_bind("letters", "dead")
    for body in numbered(5):
        # Not persistent, which a quorum queue makes up for.
        channel.basic_publish("shop", "order.new", body, mandatory=True)
    amqp.publish("shop", "order.new", b"keyed", headers={"x-deduplication-id": "1"})
    with amqp.channel() as worker:
        acked, rejected, _requeued = (worker.basic_get("orders")[0].delivery_tag for _ in range(3))
        worker.basic_ack(acked)
        worker.basic_reject(rejected, requeue=False)


def test_find_all_as_it_was(amqp):
    with channel_error(406):
        amqp.channel().queue_declare("orders", durable=True)
    amqp.admin.queue_declare("orders", durable=True, arguments=ORDERS)
    amqp.publish("shop", "order.new", b"resend", headers={"x-deduplication-id": "1"})
    amqp.publish("shop", "order.new", b"new", mandatory=True)
    amqp.publish("shop", "invoice", b"unmatched", mandatory=True)
    method, properties, body = amqp.admin.basic_get("orders")
    assert (body, method.redelivered, properties.headers) == (b"2", True, {"x-delivery-count": 1})
    amqp.admin.basic_reject(method.delivery_tag, requeue=True)
    letters = amqp.drain("letters", 3)
    assert bodies(letters) == [b"1", b"unmatched", b"2"]
    assert [letters[at].properties.headers["x-last-death-reason"] for at in (0, 2)] == ["rejected", "delivery_limit"]
    rest = amqp.drain("orders", 4)
    assert bodies(rest) == [b"3", b"4", b"keyed", b"new"]
    assert (rest[0].method.exchange, rest[0].method.routing_key, flags(rest)[-1]) == (
        "shop",
        "order.new",
        (b"new", False),
    )


def test_roll_back_a_held_publish(amqp):
    """Needs a policy that limits the queue `small` to one message."""
    amqp.admin.queue_declare("small", durable=True)
    channel = amqp.channel()
    amqp.publish("", "small", b"filling")
    channel.tx_select()
    channel.basic_publish("", "small", b"held")
    channel.tx_rollback()
    channel.tx_commit()
    assert bodies(amqp.drain("small", 1)) == [b"filling"]


def test_block_until_there_is_room(amqp):
    """Needs a policy that limits the queue `small` to one message."""
    amqp.admin.queue_declare("small", durable=True)
    other, news = amqp.queue(), []
    amqp.connection.add_on_connection_blocked_callback(lambda _, frame: news.append(frame.method.reason))
    amqp.connection.add_on_connection_unblocked_callback(lambda *_: news.append("unblocked"))
    channel = amqp.channel()
    for body in numbered(2):
        channel.basic_publish("", "small", body, persistent())
    reason = "a queue is at the limit of its policy"
    eventually(lambda: news, [reason], pause=amqp.connection.process_data_events)
    amqp.publish("", other, b"another channel goes on")
    assert bodies(Consumer(amqp.channel(), "small", auto_ack=True).take(2)) == numbered(2)
    eventually(lambda: news, [reason, "unblocked"], pause=amqp.connection.process_data_events)
