"""A poison message reaches its delivery limit, and what was prefetched with it does not."""

import pytest
from drivers.amqp091 import Consumer, channel_error, round_trip, sever
from drivers.common import bodies, eventually, numbered

LIMIT = {"x-queue-type": "quorum", "x-delivery-limit": 1}


def lose_socket(channel):
    sever(channel.connection)


def close_channel(channel):
    channel.close()


def close_connection(channel):
    channel.connection.close()


def break_channel(channel):
    with channel_error(404):
        channel.queue_declare("no such queue", passive=True)


@pytest.mark.parametrize("prefetch", [0, 10])
@pytest.mark.parametrize("end", [lose_socket, close_channel, close_connection, break_channel])
def test_worker_that_keeps_dying(amqp, end, prefetch):
    """The poison message is the third. When pika closes, it first rejects what is in its buffer."""
    queue, dead = amqp.dead_lettering_queue(LIMIT, holding=numbered(6))
    for left in (6, 4):
        eventually(lambda: amqp.ready(queue), left)
        channel = amqp.connect().channel()
        channel.basic_qos(prefetch_count=prefetch)
        for method, _, body in channel.consume(queue):
            if body == b"2":
                break
            channel.basic_ack(method.delivery_tag)
        eventually(channel.get_waiting_message_count, 3, pause=channel.connection.process_data_events)
        end(channel)
    assert bodies(amqp.drain(dead, 1)) == [b"2"]
    rest = amqp.drain(queue, 3)
    assert [(one.body, one.method.redelivered) for one in rest] == [(b"3", True), (b"4", True), (b"5", True)]


def test_recover(amqp):
    queue, dead = amqp.dead_lettering_queue(LIMIT, holding=numbered(3))
    consumer = Consumer(amqp.channel(), queue)
    for _ in range(2):
        assert bodies(consumer.take(3)) == numbered(3)
        consumer.channel.basic_recover(requeue=True)
    assert bodies(consumer.take(2)) == [b"1", b"2"]
    assert bodies(amqp.drain(dead, 1)) == [b"0"]


def test_other_consumer_of_the_channel(amqp):
    (first, dead), (second, _) = (amqp.dead_lettering_queue(LIMIT, holding=[body]) for body in (b"poison", b"other"))
    for _ in range(2):
        channel = amqp.connect().channel()
        for queue in (first, second):
            Consumer(channel, queue).next()
        sever(channel.connection)
    assert bodies(amqp.drain(dead, 1) + amqp.drain(second, 1)) == [b"poison", b"other"]


def test_consumer_timeout(amqp):
    queue, dead = amqp.dead_lettering_queue(LIMIT | {"x-delivery-limit": 0}, holding=numbered(3))
    channel = amqp.connect(heartbeat=1).channel()
    Consumer(channel, queue, arguments={"x-consumer-timeout": 100}).take(3)
    with channel_error(406):
        channel.start_consuming()
    assert bodies(amqp.drain(dead, 1) + amqp.drain(queue, 2)) == numbered(3)


def test_every_reject_of_a_working_consumer_counts(amqp):
    queue, dead = amqp.dead_lettering_queue(LIMIT, holding=numbered(3))
    consumer = Consumer(amqp.channel(), queue)
    for _ in range(2):
        for delivery in consumer.take(3):
            consumer.channel.basic_reject(delivery.tag, requeue=True)
    assert bodies(amqp.drain(dead, 3)) == numbered(3)


def test_consumer_without_a_limit_is_sent_everything(amqp):
    queue = amqp.queue()
    channel = amqp.channel()
    for body in numbered(3500):
        channel.basic_publish("", queue, body)
    round_trip(channel)
    assert bodies(Consumer(channel, queue).take(3500)) == numbered(3500)
