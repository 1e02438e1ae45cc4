"""AMQP 0-9-1: what FerryMQ has beyond RabbitMQ, or does otherwise."""

import pytest
from drivers.amqp091 import Consumer, channel_error, flags, round_trip
from drivers.common import bodies, unique
from pika.exceptions import UnroutableError


def test_a_resend_with_a_deduplication_id_is_confirmed_and_stored_once(amqp):
    exchange = amqp.exchange("fanout")
    queue = amqp.bound_queue(exchange)
    for key, name, body in [("a", "1", b"first"), ("a", "1", b"resend"), ("a", "2", b"next"), ("b", "1", b"other")]:
        amqp.publish(exchange, key, body, headers={"x-deduplication-id": name})
    assert bodies(amqp.drain(queue, 3)) == [b"first", b"next", b"other"]
    with channel_error(406):
        amqp.publish(exchange, "a", b"x", headers={"x-deduplication-id": 1})


@pytest.mark.parametrize(
    "arguments", [{"x-queue-type": "stream"}, {"x-max-age": "7D"}, {"x-message-deduplication": True}], ids=str
)
def test_an_argument_that_would_not_be_honoured_is_406(amqp, arguments):
    with channel_error(406):
        amqp.channel().queue_declare(unique(), durable=True, arguments=arguments)


def test_a_consumer_that_holds_a_message_past_its_timeout_loses_its_channel(amqp):
    queue, connection = amqp.queue({"x-consumer-timeout": 100}, holding=[b"x"]), amqp.connect(heartbeat=2)
    consumer = Consumer(connection.channel(), queue)
    with channel_error(406):
        consumer.channel.start_consuming()
    assert flags(amqp.drain(queue, 1)) == [(b"x", True)]


def test_the_default_exchange_reaches_topics_by_their_urls(amqp):
    topic = f"VirtualTopic.{unique()}"
    with pytest.raises(UnroutableError):
        amqp.publish("", f"topic://{topic}", b"early", mandatory=True)
    queue = amqp.admin.queue_declare(f"Consumer.A.{topic}", durable=True).method.queue
    amqp.publish("", f"topic://{topic}", b"x", mandatory=True)
    assert bodies(amqp.drain(queue, 1)) == [b"x"]
    amqp.publish("", "temp-queue://gone", b"dropped")
    round_trip(amqp.admin)


def test_a_message_can_be_scheduled(amqp):
    exchange = amqp.exchange("fanout")
    consumer = Consumer(amqp.channel(), amqp.bound_queue(exchange))
    amqp.publish(exchange, "", b"later", headers={"AMQ_SCHEDULED_DELAY": 1500})
    amqp.publish(exchange, "", b"now")
    assert bodies(consumer.take(2)) == [b"now", b"later"]
