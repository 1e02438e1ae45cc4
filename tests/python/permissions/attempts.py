"""The STOMP, AMQP and MQTT parties of tests/tests/wire/permissions.rs, which explains them.

usage: attempts.py stomp|amqp|amqp10|mqtt "PORT USER PASSWORD read|write|create|retain|will NAME"...
"""

import sys
from queue import SimpleQueue

import paho.mqtt.client as paho
import pika
import proton
import stomp
from proton.utils import BlockingConnection

BODY = "s3cret body"


def by_stomp(port, user, password, action, queue):
    answers: SimpleQueue = SimpleQueue()
    listener = stomp.ConnectionListener()
    listener.on_connected = listener.on_receipt = listener.on_error = answers.put
    connection = stomp.Connection12([("127.0.0.1", port)])
    connection.set_listener("answers", listener)
    connection.connect(user, password)
    answer = answers.get()
    if answer.cmd == "CONNECTED":
        if action == "read":
            connection.subscribe(queue, id="1", receipt="1")
        else:
            connection.send(queue, BODY, receipt="1", persistent="true")
        answer = answers.get()
        connection.disconnect()
    return "ok" if answer.cmd == "RECEIPT" else f"{answer.cmd} {answer.headers['message']}"


def by_amqp(port, user, password, action, queue):
    parameters = pika.ConnectionParameters("127.0.0.1", port, credentials=pika.PlainCredentials(user, password))
    try:
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            if action == "read":
                channel.basic_consume(queue, lambda *_: None)
                return "ok"
            if action == "create":
                channel.queue_declare(queue, durable=True)
            channel.confirm_delivery()
            channel.basic_publish("", queue, BODY, pika.BasicProperties(delivery_mode=2))
            return "ok"
    except pika.exceptions.ChannelClosedByBroker as refusal:
        return f"{refusal.reply_code} {refusal.reply_text}"
    except pika.exceptions.ProbableAuthenticationError as refusal:
        return str(refusal)


def by_amqp10(port, user, password, action, queue):
    try:
        connection = BlockingConnection(f"amqp://127.0.0.1:{port}", user=user, password=password, allowed_mechs="PLAIN")
    except proton.ConnectionException as refusal:
        return str(refusal)
    try:
        if action == "read":
            connection.create_receiver(queue)
        else:
            connection.create_sender(queue).send(proton.Message(BODY, durable=True))
        return "ok"
    except proton.utils.LinkDetached as refusal:
        return f"{refusal.condition} {refusal.link.remote_condition.description}"
    finally:
        connection.close()


def by_mqtt(port, user, password, action, name):
    topic = name.replace(".", "/").replace(">", "#")
    answers: SimpleQueue = SimpleQueue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5, reconnect_on_failure=False)
    client.on_connect = client.on_publish = lambda _c, _u, _, code, properties: answers.put((code, properties))
    client.on_subscribe = lambda _c, _u, _, codes, properties: answers.put((codes[0], properties))
    client.username_pw_set(user, password)
    if action == "will":
        client.will_set(topic, BODY)
    client.connect("127.0.0.1", port)
    client.loop_start()
    code, properties = answers.get()
    if not code.is_failure and action != "will":
        if action == "read":
            client.subscribe(topic, 1)
        else:
            client.publish(topic, BODY, 1, retain=action == "retain")
        code, properties = answers.get()
    client.disconnect()
    return f"{code} {getattr(properties, 'ReasonString', '')}" if code.is_failure else "ok"


PARTIES = {"stomp": by_stomp, "amqp": by_amqp, "amqp10": by_amqp10, "mqtt": by_mqtt}
for attempt in sys.argv[2:]:
    port, *words = attempt.split()
    print(PARTIES[sys.argv[1]](int(port), *words))
