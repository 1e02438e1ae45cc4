"""What MQTT 5 adds, and the packet numbers of resumed sessions."""

import paho.mqtt.client as paho
import pytest
from drivers.common import HOST, MQTT_PORT, PASSWORD, USER, Mailbox, numbered, unique
from drivers.packets import PUBACK, PUBCOMP, PUBREC, PUBREL, publish_packet, short

NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER = 4, 8, 16, 32
LASTING = {"clean": False, "SessionExpiryInterval": 600}


@pytest.mark.parametrize("transport", ["tcp", "websockets"])
@pytest.mark.parametrize("version", [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5])
def test_paho_speaks_each_version_over_each_transport(version, transport):
    topic, messages = unique(), Mailbox("PUBLISH")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, unique(), protocol=version, transport=transport)
    client.username_pw_set(USER, PASSWORD)
    client.on_message = lambda _c, _u, message: messages.put(message)
    client.connect(HOST, MQTT_PORT)
    client.loop_start()
    client.subscribe(topic, 2)
    client.publish(topic, b"x" * 200_000, 2)
    message = messages.next()
    client.disconnect()
    assert (message.topic, len(message.payload), message.qos) == (topic, 200_000, 2)


def test_properties_arrive_as_sent_with_what_is_left_of_the_expiry(peer):
    topic, reader = unique(), peer().login()
    reader.subscribe((topic, 1))
    sent = {
        "PayloadFormatIndicator": 1,
        "ContentType": "text/csv",
        "ResponseTopic": "replies/v1.2",
        "CorrelationData": b"\xff\0",
        "UserProperty": [("b", "1"), ("a", "2"), ("b", "3"), ("ActiveMQ.Retain", "true")],
    }
    peer().login().publish(topic, "🚢".encode(), MessageExpiryInterval=3600, **sent)
    got = reader.receive()
    assert 3000 < got.properties.pop("MessageExpiryInterval") <= 3600
    assert (got.payload.decode(), got.properties) == ("🚢", sent)
    reader.subscribe((topic, 1))
    reader.expect_nothing()


def test_names_that_mean_more_to_the_broker_stay_plain(peer):
    root, reader, writer = unique(), peer().login(), peer().login()
    names = [f"{root}/{name}" for name in ["a.b", "a/b", "*", ">", "a,queue://b", "%2C", "/", " "]]
    assert reader.subscribe(*((name, 0) for name in names[:4]), (f"{root}/x", 0)) == [0] * 5
    reader.unsubscribe(names[1])
    for name in names:
        writer.publish(name, b"")
    assert [reader.receive().topic for _ in range(3)] == [names[0], names[2], names[3]]
    reader.expect_nothing()
    reader.subscribe((f"{root}/#", 0))
    for name in names:
        writer.publish(name, b"")
    assert [reader.receive().topic for _ in names] == names


def test_a_leading_wildcard_passes_over_system_topics(peer):
    name, reader, writer = unique(), peer().login(), peer().login()
    reader.subscribe((f"+/{name}", 0), (f"$named/{name}", 0), ("+/Advisory/Connection", 0))
    peer().login()
    for first in ["$hidden", "$named", "plain"]:
        writer.publish(f"{first}/{name}", first.encode())
    assert [reader.receive().payload for _ in range(2)] == [b"$named", b"plain"]


def test_overlapping_filters_give_one_copy_with_the_best_qos_and_every_identifier(peer):
    root, device = unique(), unique()
    reader = peer().login(device, **LASTING)
    reader.subscribe((f"{root}/+", 1), SubscriptionIdentifier=7)
    reader.subscribe((f"{root}/#", 2), SubscriptionIdentifier=300)
    reader.subscribe((f"{root}/a", 0), SubscriptionIdentifier=9)
    assert reader.unsubscribe(f"{root}/a", f"{root}/b") == [0, 0x11]
    reader.leave()
    peer().login().publish(f"{root}/a", b"x", qos=2, ContentType="text/plain")
    reader = peer().login(device, **LASTING)
    got = reader.receive()
    assert (got.qos, sorted(got.properties["SubscriptionIdentifier"]), got.payload) == (2, [7, 300], b"x")
    reader.expect_nothing()


def test_subscription_options(peer):
    topic, client, other = unique(), peer().login(), peer().login()
    other.publish(topic, b"kept", retain=True)
    client.subscribe((topic, RETAINED_NEVER | NO_LOCAL | RETAIN_AS_PUBLISHED))
    client.publish(topic, b"own")
    other.publish(topic, b"live", retain=True)
    assert client.receive()[1:5] == (b"live", 0, 0, True)
    client.subscribe((topic, RETAINED_IF_NEW))
    client.expect_nothing()
    other.subscribe((topic, RETAINED_IF_NEW))
    assert other.receive()[1:5] == (b"live", 0, 0, True)


def test_a_resumed_session_repeats_unfinished_packets_under_their_numbers(peer):
    topic, device, writer = unique(), unique(), peer().login()
    reader = peer().login(device, **LASTING)
    assert not reader.session_present
    reader.subscribe((topic, 2))
    for payload, qos in [(b"done", 1), (b"released", 2), (b"sent", 2), (b"unanswered", 1)]:
        writer.publish(topic, payload, qos)
    done, released, *unfinished = (reader.receive() for _ in range(4))
    reader.answer(PUBACK, done.number)
    reader.answer(PUBREC, released.number)
    assert reader.expect(PUBREL)[:2] == short(released.number)

    resumed = peer().login(device, **LASTING)
    assert (reader.last_words()[0], resumed.session_present) == (0x8E, True)
    assert resumed.expect(PUBREL)[:2] == short(released.number)
    assert [resumed.receive() for _ in unfinished] == [message._replace(dup=True) for message in unfinished]


def test_a_repeated_qos_2_publish_is_delivered_once(peer):
    topic, device, reader = unique(), unique(), peer().login()
    reader.subscribe((topic, 0))
    writer = peer().login(device, **LASTING)
    writer.write(publish_packet(topic, b"first", 2))
    writer.expect(PUBREC)
    writer = peer().login(device, **LASTING)
    writer.publish(topic, b"first", 2)
    writer.publish(topic, b"second", 2)
    assert [reader.receive().payload for _ in range(2)] == [b"first", b"second"]


def test_receive_maximum_counts_a_delivery_until_it_is_complete(peer):
    topic, reader, writer = unique(), peer().login(ReceiveMaximum=1), peer().login()
    reader.subscribe((topic, 2))
    for payload in numbered(3):
        writer.publish(topic, payload, 2)
    first = reader.receive()
    reader.answer(PUBREC, first.number)
    reader.expect(PUBREL)
    reader.expect_nothing()
    reader.answer(PUBCOMP, first.number)
    reader.answer(PUBREC, reader.receive().number, 0x80)
    assert reader.receive().payload == b"2"


def test_qos_0_is_not_held_up_by_the_window(peer):
    topic, reader = unique(), peer().login(ReceiveMaximum=10)
    reader.subscribe((topic, 0))
    peer().login().write(b"".join(publish_packet(topic, payload) for payload in numbered(300)))
    assert [reader.receive().payload for _ in range(300)] == numbered(300)


def test_a_message_past_the_clients_maximum_packet_size_is_passed_over(peer):
    topic, reader, writer = unique(), peer().login(MaximumPacketSize=200, ReceiveMaximum=1), peer().login()
    reader.subscribe((topic, 2))
    writer.publish(topic, b"x" * 200, 2)
    writer.publish(topic, b"small")
    assert reader.receive().payload == b"small"


def test_a_session_ends_when_its_expiry_is_over_or_is_taken_back(peer):
    topic, watcher = unique(), peer().login()
    watcher.subscribe((topic, 0))
    expiring, revoked = unique(), unique()
    will = (topic, b"expired", {"WillDelayInterval": 600})
    peer().login(expiring, will=will, SessionExpiryInterval=1).close()
    peer().login(revoked, **LASTING).leave(SessionExpiryInterval=0)
    assert watcher.receive().payload == b"expired"
    assert [peer().login(device, **LASTING).session_present for device in (expiring, revoked)] == [False, False]


def test_a_will_can_be_asked_for_and_keeps_its_properties(peer):
    topic, watcher = unique(), peer().login()
    watcher.subscribe((topic, 1))
    peer().login(will=(topic, b"gone", {"ContentType": "text/plain"})).leave(0x04)
    got = watcher.receive()
    assert (got.payload, got.qos, got.properties) == (b"gone", 1, {"ContentType": "text/plain"})


def test_a_share_gives_each_message_to_one_member_and_takes_back_what_it_leaves(peer):
    topic, writer = unique(), peer().login()
    one, other, apart = (peer().login() for _ in range(3))
    assert one.subscribe((f"$share/g/{topic}/+", 2)) == [1]
    other.subscribe((f"$share/g/{topic}/+", 1), SubscriptionIdentifier=5)
    apart.subscribe((f"$share/h/{topic}/+", 0))
    for payload in numbered(4):
        writer.publish(f"{topic}/a", payload)
    assert [apart.receive().payload for _ in range(4)] == numbered(4)
    done, left = one.receive(), one.receive()
    assert [done.payload, other.receive().payload, left.payload, other.receive().payload] == numbered(4)
    one.answer(PUBACK, done.number)
    one.leave()
    got = other.receive()
    assert (got.payload, got.properties) == (left.payload, {"SubscriptionIdentifier": [5]})
    other.expect_nothing()


def test_an_assigned_id_can_be_resumed_and_aliases_stand_for_topics(peer):
    topic, reader = unique(), peer().login("", **LASTING)
    reader.subscribe((topic, 1))
    reader.leave()
    writer = peer().login()
    writer.publish(topic, b"named", TopicAlias=writer.terms["TopicAliasMaximum"])
    writer.publish("", b"aliased", TopicAlias=writer.terms["TopicAliasMaximum"])
    reader = peer().login(reader.terms["AssignedClientIdentifier"], **LASTING)
    got = [reader.receive() for _ in range(2)]
    assert [(it.topic, it.payload, it.properties) for it in got] == [(topic, b"named", {}), (topic, b"aliased", {})]


def test_a_refusal_has_its_code_and_the_connection_lives_on(peer):
    client, long = peer().login(), "x" * 1025
    assert [client.publish(long, b"", qos) for qos in (1, 2)] == [0x90, 0x90]
    assert client.subscribe((long, 1), (unique(), 1)) == [0x8F, 1]


def test_another_protocols_message_comes_without_what_a_client_would_hang_up_on(peer, stomp):
    root, reader = unique(), peer().login()
    reader.subscribe((f"{root}/+", 1))
    stomp.connect().send(f"/topic/{root}.a\tb", "x", {"lines": "1\n2", "plain": "3", "reply-to": "/topic/a.b"})
    got = reader.receive()
    assert got.topic == f"{root}/a%09b"
    assert (got.properties["UserProperty"], got.properties["ResponseTopic"]) == ([("plain", "3")], "a/b")


def test_a_response_topic_that_the_broker_could_not_route_is_kept_from_other_protocols(peer, stomp):
    topic, reader = unique(), stomp.connect()
    reader.subscribe(f"/topic/{topic}")
    peer().login().publish(topic, b"x", ResponseTopic="," * 60_000)
    assert "reply-to" not in reader.messages.next().headers


def test_the_ids_of_stored_messages_have_no_gaps_for_the_duplicate_audit_to_keep(peer, stomp):
    topic, reader, writer = unique(), stomp.connect(), peer().login()
    reader.subscribe(f"/topic/{topic}")
    for _ in range(3):
        writer.write(publish_packet(topic, b"fleeting"))
        writer.publish(topic, b"stored")
    ids = [message.headers["message-id"] for message in reader.messages.take(6)]
    assert len(set(ids)) == 6
    assert [stored.rsplit(":", 1)[1] for stored in ids[1::2]] == ["1", "2", "3"]
