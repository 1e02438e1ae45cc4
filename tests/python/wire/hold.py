"""For tests/tests/wire/blame.rs: takes three messages over each protocol that is named, and never settles them.

They are in the queue of the protocol's name. MQTT subscribes to the topic of that name, and publishes its own.
"""

import sys
import time

from drivers import packets
from drivers.amqp091 import Amqp091, Consumer
from drivers.amqp10 import Amqp10
from drivers.common import numbered
from drivers.stomp import Stomp


def amqp091():
    consumer = Consumer(Amqp091().channel(), "amqp091")
    return consumer, consumer.take(3)


def amqp10():
    receiver = Amqp10().receiver("amqp10")
    return receiver, receiver.take(3)


def stomp():
    client = Stomp().connect()
    client.subscribe("/queue/stomp", ack="client-individual")
    return client, client.messages.take(3)


def mqtt():
    client = packets.Bare().login("holder", SessionExpiryInterval=3600)
    client.subscribe(("mqtt", 1))
    publisher = packets.Bare().login()
    for body in numbered(3):
        publisher.publish("mqtt", body)
    return client, [client.receive() for _ in range(3)]


held = [{"amqp091": amqp091, "amqp10": amqp10, "stomp": stomp, "mqtt": mqtt}[name]() for name in sys.argv[1:]]
print("holding", flush=True)
time.sleep(600)
