"""The STOMP, AMQP and MQTT parties of tests/tests/wire/mapping.rs, which explains them.

usage: peer.py stomp|amqp|amqp10|mqtt PORT COUNT QUEUE|topic://TOPIC...
"""

import json
import sys
import time
from queue import SimpleQueue

import paho.mqtt.client as paho
import pika
import proton
import stomp
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from proton.utils import BlockingConnection

BODIES = {"text": "订单 🚢".encode(), "bytes": b"\0\xff\n"}
HOUR_MS = 3_600_000


def show(correlation_id, kind, body, persistent, priority, type_name, reply_to, sent_ms, expires_ms, headers):
    shown = body.hex() if kind == "bytes" else body.decode()
    hours = [round((int(at) - time.time() * 1000) / HOUR_MS) if at else "" for at in (sent_ms, expires_ms)]
    fields = [correlation_id, f"{kind} {shown}", "persistent" if persistent else "", priority, type_name or ""]
    fields += [reply_to, headers["JMSXGroupID"], *hours, headers["tenant"], json.dumps(headers["count"])]
    sys.stdout.buffer.write("|".join(map(str, fields)).encode() + b"\n")


def by_stomp(port, count, queues):
    messages: SimpleQueue = SimpleQueue()
    listener = stomp.ConnectionListener()
    listener.on_message = messages.put
    connection = stomp.Connection12([("127.0.0.1", port)], auto_content_length=False, auto_decode=False)
    connection.set_listener("peer", listener)
    connection.connect("guest", "guest", wait=True)
    for queue in queues:
        to = queue.replace("topic://", "/topic/") if "://" in queue else f"/queue/{queue}"
        for kind, body in BODIES.items():
            headers = {"correlation-id": f"stomp {kind}", "persistent": "true", "priority": 7, "type": "order"}
            headers |= {"reply-to": "/queue/replies", "expires": int(time.time() * 1000) + HOUR_MS}
            headers |= {"JMSXGroupID": "g1", "tenant": "north", "count": 42}
            connection.send(to, body, headers=headers | ({"content-length": 3} if kind == "bytes" else {}))
    connection.subscribe("/queue/to.stomp", "1")
    for _ in range(count):
        message = messages.get()
        got = message.headers
        kind = "json" if got.get("content-type") == "application/json" else "text"
        show(
            got["correlation-id"],
            "bytes" if "content-length" in got else kind,
            message.body,
            got["persistent"] == "true",
            got["priority"],
            got.get("type"),
            got["reply-to"].removeprefix("/").replace("/", "://", 1),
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
                got.reply_to if got.reply_to.startswith("topic://") else f"queue://{got.reply_to}",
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
        show(
            got.correlation_id,
            kind,
            shown,
            got.durable,
            got.priority,
            got.subject,
            got.reply_to,
            got.creation_time * 1000,
            got.expiry_time * 1000,
            got.properties | {"JMSXGroupID": got.group_id},
        )
        receiver.accept()
    connection.close()


def by_mqtt(port, count, queues):
    messages: SimpleQueue = SimpleQueue()
    granted: SimpleQueue = SimpleQueue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "peer", protocol=paho.MQTTv5)
    client.on_message = lambda _c, _u, message: messages.put(message)
    client.on_subscribe = lambda _c, _u, _id, codes, _p: granted.put(codes)
    client.username_pw_set("guest", "guest")
    terms = Properties(PacketTypes.CONNECT)
    terms.SessionExpiryInterval = 3600
    client.connect("127.0.0.1", port, clean_start=False, properties=terms)
    client.loop_start()
    client.subscribe("to/mqtt", 1)
    assert granted.get() == [1]
    for queue in queues:
        for kind, body in BODIES.items():
            sent = Properties(PacketTypes.PUBLISH)
            sent.PayloadFormatIndicator = int(kind == "text")
            sent.CorrelationData = f"mqtt {kind}".encode()
            sent.ResponseTopic = "replies"
            sent.MessageExpiryInterval = HOUR_MS // 1000
            sent.UserProperty = [("JMSXGroupID", "g1"), ("tenant", "north"), ("count", "42")]
            topic = queue.removeprefix("topic://").replace(".", "/")
            client.publish(topic, body, 1, properties=sent).wait_for_publish()
    for _ in range(count):
        message = messages.get()
        got = vars(message.properties)
        kind = "json" if got.get("ContentType") == "application/json" else "text"
        show(
            got["CorrelationData"].decode(),
            kind if got.get("PayloadFormatIndicator") else "bytes",
            message.payload,
            message.qos == 1,
            "",
            None,
            f"topic://{got['ResponseTopic']}" if "ResponseTopic" in got else "",
            None,
            (time.time() + got["MessageExpiryInterval"]) * 1000,
            dict(got["UserProperty"]),
        )
    client.disconnect()
    client.loop_stop()


PARTIES = {"stomp": by_stomp, "amqp": by_amqp, "amqp10": by_amqp10, "mqtt": by_mqtt}
PARTIES[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
