"""The broker as its clients see it, to set up what the console should show and to check what it did."""

import base64
import json
import os
import queue
import time
import urllib.parse
import urllib.request

import pika
import stomp

URL = os.environ["CONSOLE_URL"]
ADMIN = ("ann", "ann-secret")
VIEWER = ("vic", "vic-secret")
# Seconds to wait for something that must happen.
PATIENCE = 60


def api(*path, **query):
    url = "/".join([URL, "api/v1", *(urllib.parse.quote(name, safe="") for name in path)])
    login = {"Authorization": "Basic " + base64.b64encode(":".join(ADMIN).encode()).decode()}
    request = urllib.request.Request(f"{url}?{urllib.parse.urlencode(query)}", headers=login)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as answer:
        return json.load(answer)


def bodies(name):
    return [message["body"]["content"] for message in api("messages", queue=name, limit=1000)["messages"]]


def eventually(probe, expected):
    deadline = time.monotonic() + PATIENCE
    while (seen := probe()) != expected:
        assert time.monotonic() < deadline, f"still {seen!r}, wanted {expected!r}"
        time.sleep(0.02)


def amqp():
    port = int(os.environ["CONSOLE_AMQP_PORT"])
    login = pika.PlainCredentials(*ADMIN)
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, credentials=login))


class Client(stomp.ConnectionListener):
    """A STOMP client whose calls return once the broker has carried them out."""

    def __init__(self, client_id=None):
        self._messages: queue.SimpleQueue = queue.SimpleQueue()
        self._answers: queue.SimpleQueue = queue.SimpleQueue()
        self.on_message = self._messages.put
        self.on_receipt = self.on_error = self._answers.put
        address = ("127.0.0.1", int(os.environ["CONSOLE_STOMP_PORT"]))
        self.connection = stomp.Connection12([address], auto_content_length=False)
        self.connection.set_listener("", self)
        self.connection.connect(*ADMIN, wait=True, headers={"client-id": client_id} if client_id else {})

    def _settle(self, count=1):
        for _ in range(count):
            answer = self._answers.get(timeout=PATIENCE)
            assert answer.cmd == "RECEIPT", answer.headers

    def send(self, destination, *texts, **headers):
        for text in texts:
            self.connection.send(destination, text, headers={"persistent": "true", "receipt": "r", **headers})
        self._settle(len(texts))

    def subscribe(self, destination, **options):
        headers = {f"activemq.{name}": value for name, value in options.items()}
        self.connection.subscribe(destination, destination, "client-individual", {"receipt": "r", **headers})
        self._settle()

    def receive(self):
        return self._messages.get(timeout=PATIENCE)

    def dead_letter(self, destination, *texts, **headers):
        self.send(destination, *texts, **headers)
        self.subscribe(destination)
        for _ in texts:
            self.connection.nack(self.receive().headers["ack"], receipt="r")
        self.connection.unsubscribe(destination, receipt="r")
        self._settle(len(texts) + 1)

    def close(self):
        if self.connection.is_connected():
            self.connection.disconnect()
