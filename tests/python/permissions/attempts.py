"""The STOMP and AMQP parties of tests/tests/wire/permissions.rs, which explains them.

usage: attempts.py stomp|amqp|amqp10 "PORT USER PASSWORD read|write|create QUEUE"...
"""

import sys
from queue import SimpleQueue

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


for attempt in sys.argv[2:]:
    port, *words = attempt.split()
    print({"stomp": by_stomp, "amqp": by_amqp, "amqp10": by_amqp10}[sys.argv[1]](int(port), *words))
