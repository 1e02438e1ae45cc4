"""AMQP 0-9-1: handshake, heartbeats and the reach of errors."""

import time

import pytest
from drivers.amqp091 import Consumer, channel_error, flags
from drivers.common import PASSWORD, PATIENCE, eventually, unique
from pika.exceptions import ConnectionClosedByBroker, ProbableAuthenticationError


def test_extensions_are_advertised(amqp):
    connection = amqp.connection
    assert connection.publisher_confirms_supported
    assert connection.basic_nack_supported
    assert connection.consumer_cancel_notify_supported
    assert connection.exchange_exchange_bindings_supported


def test_wrong_password_is_refused_with_403(amqp):
    with pytest.raises(ProbableAuthenticationError, match="403"):
        amqp.connect(password=PASSWORD + "-wrong")


def test_channel_error_leaves_other_channels_working(amqp):
    queue = amqp.queue()
    consumer = Consumer(amqp.channel(), queue)
    with channel_error(404):
        amqp.channel().queue_declare(unique(), passive=True)
    amqp.publish("", queue, b"x")
    with channel_error(404):  # pika raises the same error once more, from its event loop
        amqp.connection.process_data_events()
    assert consumer.next().body == b"x"


def test_recover_without_requeue_closes_the_connection_with_540(amqp):
    with pytest.raises(ConnectionClosedByBroker) as caught:
        amqp.channel().basic_recover(requeue=False)
    assert caught.value.reply_code == 540


def test_heartbeats_keep_an_idle_client_and_expose_a_silent_one(amqp):
    queue = amqp.queue(holding=[b"x"])
    idle, silent = amqp.connect(heartbeat=1), amqp.connect(heartbeat=1)
    Consumer(silent.channel(), queue).next()  # pika sends heartbeats only while it is called
    started = time.monotonic()
    eventually(lambda: amqp.ready(queue), 1, pause=idle.sleep, patience=3 + PATIENCE)
    assert time.monotonic() - started > 1
    idle.sleep(0.5)
    assert idle.channel().queue_declare(queue, passive=True).method.consumer_count == 0
    assert flags(amqp.drain(queue, 1)) == [(b"x", True)]
