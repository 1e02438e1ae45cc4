"""AMQP 0-9-1: deliveries, acknowledgements and prefetch."""

import pika
import pytest
from drivers.amqp091 import Consumer, channel_error, flags, round_trip, sever
from drivers.common import bodies, eventually, numbered


def test_ack_removes_only_the_message_it_names(amqp):
    queue, channel = amqp.queue(holding=numbered(3)), amqp.channel()
    consumer = Consumer(channel, queue, consumer_tag="mine")
    deliveries = consumer.take(3)
    assert flags(deliveries) == [(b"0", False), (b"1", False), (b"2", False)]
    assert [(d.tag, d.method.consumer_tag) for d in deliveries] == [(n, "mine") for n in (1, 2, 3)]
    assert amqp.ready(queue) == 0
    channel.basic_ack(2)
    channel.close()
    assert flags(amqp.drain(queue, 2)) == [(b"0", True), (b"2", True)]


def test_ack_multiple_covers_everything_up_to_the_tag(amqp):
    queue, channel = amqp.queue(holding=numbered(5)), amqp.channel()
    Consumer(channel, queue).take(5)
    channel.basic_ack(3, multiple=True)
    channel.close()
    assert bodies(amqp.drain(queue, 2)) == [b"3", b"4"]


def test_nack_multiple_with_requeue_redelivers_under_new_tags(amqp):
    queue, channel = amqp.queue(holding=numbered(3)), amqp.channel()
    consumer = Consumer(channel, queue)
    consumer.take(3)
    channel.basic_nack(2, multiple=True, requeue=True)
    again = consumer.exactly(2)
    assert flags(again) == [(b"0", True), (b"1", True)]
    assert [delivery.tag for delivery in again] == [4, 5]


def test_nack_and_reject_without_requeue_discard(amqp):
    queue, channel = amqp.queue(holding=numbered(4)), amqp.channel()
    Consumer(channel, queue).take(4)
    channel.basic_nack(2, multiple=True, requeue=False)
    channel.basic_reject(4, requeue=False)
    channel.close()
    assert bodies(amqp.drain(queue, 1)) == [b"2"]


def test_requeued_messages_regain_their_position(amqp):
    queue, channel = amqp.queue(holding=numbered(4)), amqp.channel()
    tags = [channel.basic_get(queue)[0].delivery_tag for _ in range(3)]
    for index in (1, 2, 0):
        channel.basic_reject(tags[index], requeue=True)
    assert flags(amqp.drain(queue, 4)) == [(b"0", True), (b"1", True), (b"2", True), (b"3", False)]


@pytest.mark.parametrize("ending", ["channel-close", "connection-close", "crash"])
def test_unacked_messages_become_ready_again(amqp, ending):
    queue, connection = amqp.queue(holding=numbered(3)), amqp.connect()
    channel = connection.channel()
    channel.basic_qos(prefetch_count=2)
    Consumer(channel, queue).take(2)
    assert amqp.ready(queue) == 1
    if ending == "crash":
        sever(connection)
    else:
        (channel if ending == "channel-close" else connection).close()
    assert flags(amqp.drain(queue, 3)) == [(b"0", True), (b"1", True), (b"2", False)]


def test_auto_ack_messages_are_gone_even_if_the_consumer_crashes(amqp):
    queue, connection = amqp.queue(holding=numbered(3)), amqp.connect()
    Consumer(connection.channel(), queue, auto_ack=True).take(3)
    sever(connection)
    eventually(lambda: amqp.consumers(queue), 0)
    Consumer(amqp.channel(), queue).expect_nothing()


def test_prefetch_bounds_the_unacked_deliveries(amqp):
    queue, channel = amqp.queue(holding=numbered(6)), amqp.channel(prefetch=2)
    consumer = Consumer(channel, queue)
    assert bodies(consumer.exactly(2)) == [b"0", b"1"]
    channel.basic_ack(2)
    assert bodies(consumer.exactly(1)) == [b"2"]
    assert amqp.ready(queue) == 3


def test_prefetch_applies_to_each_consumer_of_a_channel(amqp):
    channel = amqp.channel(prefetch=2)
    queues = [amqp.queue(holding=numbered(3)) for _ in range(2)]
    for queue in queues:
        Consumer(channel, queue).take(2)
    assert [amqp.ready(queue) for queue in queues] == [1, 1]


def test_idle_consumers_take_turns(amqp):
    queue = amqp.queue()
    consumers = [Consumer(amqp.channel(), queue, auto_ack=True) for _ in range(2)]
    for body in numbered(6):
        amqp.publish("", queue, body)
    shares = sorted(bodies(consumer.take(3)) for consumer in consumers)
    assert shares == [[b"0", b"2", b"4"], [b"1", b"3", b"5"]]


def test_get_reports_what_remains_then_empty(amqp):
    queue, channel = amqp.queue(holding=numbered(2)), amqp.channel()
    for expected in [(1, 1, b"0"), (2, 0, b"1")]:
        method, _, body = channel.basic_get(queue)
        assert (method.delivery_tag, method.message_count, body) == expected
    assert channel.basic_get(queue) == (None, None, None)


def test_recover_redelivers_everything_unacked(amqp):
    queue, channel = amqp.queue(holding=numbered(3)), amqp.channel()
    consumer = Consumer(channel, queue)
    channel.basic_ack(consumer.take(3)[0].tag)
    channel.basic_recover(requeue=True)
    assert flags(consumer.exactly(2)) == [(b"1", True), (b"2", True)]


@pytest.mark.parametrize("settle", ["basic_ack", "basic_nack", "basic_reject"])
def test_unknown_delivery_tag_is_406(amqp, settle):
    channel = amqp.channel()
    with channel_error(406):
        getattr(channel, settle)(42)
        round_trip(channel)


def test_double_ack_is_406_and_requeues_the_rest(amqp):
    queue, channel = amqp.queue(holding=numbered(2)), amqp.channel()
    Consumer(channel, queue).take(2)
    with channel_error(406):
        channel.basic_ack(1)
        channel.basic_ack(1)
        round_trip(channel)
    assert flags(amqp.drain(queue, 1)) == [(b"1", True)]


def test_cancel_stops_deliveries_but_does_not_requeue(amqp):
    queue, channel = amqp.queue(holding=[b"held"]), amqp.channel()
    consumer = Consumer(channel, queue)
    consumer.next()
    channel.basic_cancel(consumer.tag)
    amqp.publish("", queue, b"later")
    assert amqp.consumers(queue) == 0
    assert bodies(amqp.drain(queue, 1)) == [b"later"]


def test_deleting_a_queue_notifies_its_consumers(amqp):
    queue, channel, cancelled = amqp.queue(), amqp.channel(), []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    consumer = Consumer(channel, queue)
    amqp.admin.queue_delete(queue)
    eventually(lambda: cancelled, [consumer.tag], pause=amqp.connection.process_data_events)
    round_trip(channel)


def test_exclusive_consumer_refuses_others_with_403(amqp):
    queue = amqp.queue()
    Consumer(amqp.channel(), queue, exclusive=True)
    with channel_error(403):
        Consumer(amqp.channel(), queue)


def test_direct_reply_to(amqp):
    requests, client = amqp.queue(), amqp.connect().channel()
    replies = Consumer(client, "amq.rabbitmq.reply-to", auto_ack=True)
    properties = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
    client.basic_publish("", requests, b"ping", properties)
    reply_to = amqp.drain(requests, 1)[0].properties.reply_to
    assert reply_to.startswith("amq.rabbitmq.reply-to.")
    amqp.publish("", reply_to, b"pong", correlation_id="7")
    reply = replies.next()
    assert (reply.body, reply.properties.correlation_id) == (b"pong", "7")
