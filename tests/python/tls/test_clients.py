"""Each protocol's usual client over TLS. Run by tests/tests/wire/tls.rs, in the directory of the certificates."""

import json
import os
import queue
import ssl
import urllib.request
from pathlib import Path

import grpc
import paho.mqtt.client as paho
import pika
import proton
import pytest
import stomp
import websocket
from proton.utils import BlockingConnection

HOST = "localhost"


def port(name):
    return int(os.environ[f"TLS_{name}_PORT"])


def context(certified=True):
    made = ssl.create_default_context(cafile="ca.pem")
    made.verify_flags |= ssl.VERIFY_X509_STRICT
    if certified:
        made.load_cert_chain("client-app.pem", "client-app.key")
    return made


def amqp(certified):
    options = pika.SSLOptions(context(certified), HOST)
    login = pika.credentials.ExternalCredentials()
    return pika.BlockingConnection(
        pika.ConnectionParameters(HOST, port("AMQP"), ssl_options=options, credentials=login)
    )


def test_amqp_external_is_the_user_of_the_certificate():
    with amqp(certified=True) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("amqp", durable=True)
        channel.basic_publish("", "amqp", b"x" * 1_000_000, pika.BasicProperties(user_id="app"))
        _, properties, body = channel.basic_get("amqp", auto_ack=True)
        assert (properties.user_id, len(body)) == ("app", 1_000_000)


def test_amqp_external_is_not_offered_without_a_certificate():
    with pytest.raises(pika.exceptions.AuthenticationError):
        amqp(certified=False)


def amqp10(certified):
    domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db("ca.pem")
    domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER_NAME)
    if certified:
        domain.set_credentials("client-app.pem", "client-app.key", None)
    return BlockingConnection(f"amqps://{HOST}:{port('AMQP')}", ssl_domain=domain, allowed_mechs="EXTERNAL")


def test_amqp10_external_is_the_user_of_the_certificate():
    connection = amqp10(certified=True)
    connection.create_sender("amqp10").send(proton.Message("x" * 1_000_000, user_id=b"app"))
    message = connection.create_receiver("amqp10").receive()
    assert (message.user_id, len(message.body)) == (b"app", 1_000_000)
    connection.close()


def test_amqp10_external_is_not_offered_without_a_certificate():
    with pytest.raises(proton.ConnectionException, match="unauthorized-access"):
        amqp10(certified=False)


def test_stomp():
    received: queue.Queue = queue.Queue()

    class Listener(stomp.ConnectionListener):
        def on_message(self, frame):
            received.put(frame.body)

    hosts = [(HOST, port("STOMP"))]
    connection = stomp.Connection12(hosts)
    connection.set_ssl(hosts, key_file="client-app.key", cert_file="client-app.pem", ca_certs="ca.pem")
    connection.set_listener("", Listener())
    connection.connect(wait=True)
    connection.subscribe("/queue/stomp", id="1")
    connection.send("/queue/stomp", "hello")
    assert received.get() == "hello"
    connection.disconnect()


@pytest.mark.parametrize(("certified", "answer"), [(True, "CONNECTED"), (False, "ERROR")])
def test_stomp_over_websocket(certified, answer):
    socket = websocket.create_connection(f"wss://{HOST}:{port('STOMP')}/", sslopt={"context": context(certified)})
    socket.send("CONNECT\naccept-version:1.2\n\n\0")
    assert str(socket.recv()).split("\n")[0] == answer
    socket.close()


@pytest.mark.parametrize("transport", ["tcp", "websockets"])
@pytest.mark.parametrize("certified", [True, False])
def test_mqtt(transport, certified):
    events: queue.Queue = queue.Queue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, transport=transport, reconnect_on_failure=False)
    client.tls_set_context(context(certified))
    client.on_connect = lambda _c, _u, _flags, code, _p: events.put(code)
    client.on_message = lambda _c, _u, message: events.put(message.payload)
    client.connect(HOST, port("MQTT"))
    client.loop_start()
    assert events.get() == ("Success" if certified else "Bad user name or password")
    if certified:
        client.subscribe("mqtt", 1)
        client.publish("mqtt", b"x" * 100_000, 1)
        assert events.get() == b"x" * 100_000
    client.disconnect()


def test_grpc():
    files = (Path(name).read_bytes() for name in ["ca.pem", "client-app.key", "client-app.pem"])
    with grpc.secure_channel(f"{HOST}:{port('GRPC')}", grpc.ssl_channel_credentials(*files)) as channel:
        empty_open = b"\x12\x00"
        responses = list(channel.stream_stream("/ferrymq.client.Broker/Session")(iter([empty_open])))
    assert responses


def test_https_is_forwarded_to_the_master():
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context())
    with urllib.request.build_opener(*handlers).open(f"https://{HOST}:{port('HTTP')}/api/v1/cluster/members") as answer:
        assert [member["name"] for member in json.load(answer)] == ["a", "b", "c"]
