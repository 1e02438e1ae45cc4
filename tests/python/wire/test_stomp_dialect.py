"""Classic's extensions to STOMP, and features in combination."""

import time

import pytest
from drivers.common import bodies, numbered, unique


@pytest.mark.parametrize(
    ("command", "headers"),
    [
        ("SEND", {"destination": "/queue/"}),
        ("SEND", {"destination": "/remote-temp-queue/gone"}),
        ("SEND", {"expires": "soon"}),
        ("SEND", {"persistent": "yes"}),
        ("SEND", {"AMQ_SCHEDULED_CRON": "never"}),
        ("SUBSCRIBE", {"id": "1", "ack": "manual"}),
        ("SUBSCRIBE", {"id": "1", "activemq.prefetchSize": "0"}),
        ("SUBSCRIBE", {"id": "1", "activemq.subscriptionName": "on a queue"}),
        ("UNSUBSCRIBE", {"id": "1"}),
    ],
    ids=str,
)
def test_a_refused_frame_leaves_the_connection_usable(stomp, command, headers):
    queue, client = stomp.queue(), stomp.connect()
    assert client.attempt(command, {"destination": queue} | headers).cmd == "ERROR"
    client.subscribe(queue, headers={"id": "1"})
    client.send(queue, b"next")
    assert client.messages.next().body == b"next"


def test_a_transaction_with_a_refused_send_fails_whole_and_its_acks_can_be_repeated(stomp):
    source, target, client = stomp.queue(holding=numbered(1)), stomp.queue(), stomp.connect()
    client.subscribe(source, "client")
    message, within = client.messages.next(), {"transaction": "t"}
    client.request("BEGIN", within)
    client.ack(message, **within)
    client.send(target, b"good", within)
    assert client.attempt("SEND", {"destination": target, "priority": "high"} | within).cmd == "ERROR"
    assert "rolled back" in client.attempt("COMMIT", within).headers["message"]
    client.ack(message)
    client.disconnect()
    assert stomp.drain(f"{source},{target}", 0) == []


def test_a_cumulative_ack_covers_what_an_abort_gave_back(stomp):
    queue, client = stomp.queue(holding=numbered(4)), stomp.connect()
    client.subscribe(queue, "client")
    messages = client.messages.take(4)
    client.request("BEGIN", {"transaction": "t"})
    client.ack(messages[1], transaction="t")
    client.request("ABORT", {"transaction": "t"})
    client.ack(messages[2])
    assert client.attempt("ACK", {"id": messages[0].headers["ack"]}).cmd == "ERROR"
    client.disconnect()
    assert bodies(stomp.drain(queue, 1)) == [b"3"]


def test_an_ack_from_an_earlier_connection_settles_no_other_message(stomp):
    queue, first, second = stomp.queue(holding=numbered(2)), stomp.connect(), stomp.connect()
    first.subscribe(queue, "client-individual")
    stale = first.messages.next()
    first.ack(stale)
    first.disconnect()
    second.subscribe(queue, "client-individual")
    assert second.messages.next().body == b"1"
    assert second.attempt("ACK", {"id": stale.headers["ack"]}).cmd == "ERROR"


def test_leaving_in_mid_stream_with_auto_ack_loses_and_repeats_nothing(stomp):
    queue, client, sent = stomp.queue(), stomp.connect(), numbered(1000)
    for body in sent:
        client.connection.send(queue, body)
    for _ in range(10):
        client.request("UNSUBSCRIBE", {"id": client.subscribe(queue, headers={"activemq.prefetchSize": "7"})})
    client.subscribe(queue)
    messages = client.messages.exactly(len(sent))
    assert bodies(messages) == sent
    assert not any("redelivered" in message.headers for message in messages)


def test_a_browser_sees_the_queue_and_its_end_and_takes_nothing(stomp):
    queue, client = stomp.queue(holding=numbered(3)), stomp.connect()
    client.subscribe(queue, headers={"browser": "true", "activemq.prefetchSize": "1"})
    *shown, end = client.messages.take(4)
    assert (bodies(shown), end.headers["browser"]) == (numbered(3), "end")
    assert bodies(stomp.drain(queue, 3)) == numbered(3)


def test_composites_bare_names_and_virtual_topics(stomp):
    name, client = unique(), stomp.connect()
    client.subscribe(f"/queue/Consumer.A.VirtualTopic.{name}")
    client.subscribe(f"/queue/{name}")
    client.send(f"{name}, /topic/VirtualTopic.{name}", b"x", {"reply-to": "my own words"})
    messages = client.messages.exactly(2)
    assert {it.headers["destination"] for it in messages} == {
        f"/queue/{name}",
        f"/queue/Consumer.A.VirtualTopic.{name}",
    }
    assert messages[0].headers["reply-to"] == "my own words"


@pytest.mark.parametrize("suffix, headers", [("", {"activemq.priority": "5"}), ("?consumer.exclusive=true", {})])
def test_priority_and_exclusivity_choose_the_consumer(stomp, suffix, headers):
    queue, other, chosen = stomp.queue(), stomp.connect(), stomp.connect()
    other.subscribe(queue)
    chosen.subscribe(queue + suffix, headers=headers)
    for body in numbered(4):
        other.send(queue, body)
    assert bodies(chosen.messages.take(4)) == numbered(4)


def test_a_group_stays_with_one_consumer(stomp):
    queue, clients = stomp.queue(), [stomp.connect(), stomp.connect()]
    for client in clients:
        client.subscribe(queue)
    for group in "abbaab":
        clients[0].send(queue, group, {"JMSXGroupID": group})
    assert {b"".join(bodies(client.messages.take(3))) for client in clients} == {b"aaa", b"bbb"}


def test_no_local_schedules_and_deduplication(stomp):
    topic, near, far = f"/topic/{unique()}", stomp.connect(), stomp.connect()
    near.subscribe(topic, headers={"activemq.noLocal": "true"})
    for _ in range(2):
        near.send(topic, b"own")
        far.send(topic, b"once", {"x-deduplication-id": topic})
    started = time.monotonic()
    far.send(topic, b"late", {"AMQ_SCHEDULED_DELAY": "300"})
    assert bodies(near.messages.take(2)) == [b"once", b"late"]
    assert time.monotonic() - started >= 0.29


def test_a_temporary_queue_is_private_and_ends_with_its_connection(stomp):
    requests, owner, other = stomp.queue(), stomp.connect(), stomp.connect()
    owner.send(requests, b"ping", {"reply-to": "/temp-queue/replies"})
    address = stomp.drain(requests, 1)[0].headers["reply-to"]
    assert address.startswith("/remote-temp-queue/")
    assert other.attempt("SUBSCRIBE", {"destination": address, "id": "1"}).cmd == "ERROR"
    other.send(address, b"pong")
    owner.disconnect()
    assert other.attempt("SEND", {"destination": address}).cmd == "ERROR"


def test_a_client_id_serves_one_connection_at_a_time(stomp):
    identity = {"client-id": unique()}
    stomp.connect(headers=identity)
    second = stomp.client()
    assert "already connected" in second.login(headers=identity).headers["message"]
    second.expect_closed()
