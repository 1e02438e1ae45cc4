"""The STOMP and AMQP parties of tests/tests/wire/mapping.rs, which explains them.

usage: peer.py stomp|amqp|amqp10 PORT COUNT QUEUE...
"""

import json
import sys
import time
from queue import SimpleQueue

import pika
import proton
import stomp
from proton.utils import BlockingConnection

BODIES = {"text": "订单 🚢".encode(), "bytes": b"\0\xff\n"}
HOUR_MS = 3_600_000


def show(correlation_id, kind, body, persistent, priority, type_name, reply_to, sent_ms, expires_ms, headers):
    shown = body.hex() if kind == "bytes" else body.decode()
    hours = [round((int(at) - time.time() * 1000) / HOUR_MS) for at in (sent_ms, expires_ms)]
    fields = [correlation_id, f"{kind} {shown}", "persistent" if persistent else "", priority, type_name, reply_to]
    fields += [headers["JMSXGroupID"], *hours, headers["tenant"], json.dumps(headers["count"])]
    sys.stdout.buffer.write("|".join(map(str, fields)).encode() + b"\n")


def by_stomp(port, count, queues):
    messages: SimpleQueue = SimpleQueue()
    listener = stomp.ConnectionListener()
    listener.on_message = messages.put
    connection = stomp.Connection12([("127.0.0.1", port)], auto_content_length=False, auto_decode=False)
    connection.set_listener("peer", listener)
    connection.connect("guest", "guest", wait=True)
    for queue in queues:
        for kind, body in BODIES.items():
            headers = {"correlation-id": f"stomp {kind}", "persistent": "true", "priority": 7, "type": "order"}
            headers |= {"reply-to": "/queue/replies", "expires": int(time.time() * 1000) + HOUR_MS}
            headers |= {"JMSXGroupID": "g1", "tenant": "north", "count": 42}
            connection.send(
                f"/queue/{queue}", body, headers=headers | ({"content-length": 3} if kind == "bytes" else {})
            )
    connection.subscribe("/queue/to.stomp", "1")
    for _ in range(count):
        message = messages.get()
        got = message.headers
        kind = "json" if got.get("content-type") == "application/json" else "text"
        assert got["reply-to"].startswith("/queue/")
        show(
            got["correlation-id"],
            "bytes" if "content-length" in got else kind,
            message.body,
            got["persistent"] == "true",
            got["priority"],
            got["type"],
            got["reply-to"].removeprefix("/queue/"),
            got["timestamp"],
            got["expires"],
            got,
        )
    connection.disconnect()


def by_amqp(port, count, queues):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for queue in queues:
            for kind, body in BODIES.items():
                sent = pika.BasicProperties(
                    content_type="text/plain" if kind == "text" else None,
                    correlation_id=f"amqp {kind}",
                    delivery_mode=2,
                    priority=7,
                    type="order",
                    reply_to="replies",
                    timestamp=int(time.time()),
                    expiration=str(HOUR_MS),
                    headers={"JMSXGroupID": "g1", "tenant": "north", "count": 42},
                )
                channel.basic_publish("", queue, body, sent, mandatory=True)
        for _, (_, got, body) in zip(range(count), channel.consume("to.amqp", auto_ack=True), strict=False):
            show(
                got.correlation_id,
                {"text/plain": "text", "application/json": "json"}.get(got.content_type, "bytes"),
                body,
                got.delivery_mode == 2,
                got.priority,
                got.type,
                got.reply_to,
                got.timestamp * 1000,
                time.time() * 1000 + int(got.expiration),
                got.headers,
            )


def by_amqp10(port, count, queues):
    connection = BlockingConnection(f"amqp://127.0.0.1:{port}", user="guest", password="guest", allowed_mechs="PLAIN")
    sender = connection.create_sender(",".join(queues))
    for kind, body in {
        "text": BODIES["text"].decode(),
        "bytes": BODIES["bytes"],
        "map": {"n": proton.int32(1)},
    }.items():
        fields = {"durable": True, "priority": 7, "subject": "order", "reply_to": "queue://replies", "group_id": "g1"}
        fields |= {"creation_time": time.time(), "expiry_time": time.time() + HOUR_MS / 1000}
        properties = {"tenant": "north", "count": proton.int32(42)}
        sender.send(
            proton.Message(body, inferred=True, correlation_id=f"amqp10 {kind}", properties=properties, **fields)
        )
    receiver = connection.create_receiver("to.amqp10", credit=count)
    for _ in range(count):
        got = receiver.receive()
        if isinstance(got.body, dict):
            kind, shown = "map", str(int(got.body["n"])).encode()
        else:
            kind, shown = ("text", got.body.encode()) if isinstance(got.body, str) else ("bytes", bytes(got.body))
        assert got.reply_to.startswith("queue://")
        show(
            got.correlation_id,
            kind,
            shown,
            got.durable,
            got.priority,
            got.subject,
            got.reply_to.removeprefix("queue://"),
            got.creation_time * 1000,
            got.expiry_time * 1000,
            got.properties | {"JMSXGroupID": got.group_id},
        )
        receiver.accept()
    connection.close()


PARTIES = {"stomp": by_stomp, "amqp": by_amqp, "amqp10": by_amqp10}
PARTIES[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
