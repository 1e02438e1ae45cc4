"""What an AMQP 1.0 link can ask for: filters, nodes, subscriptions, dead letters and transactions."""

import json
import time
import uuid

import pytest
from drivers.amqp10 import settle
from drivers.common import bodies, unique
from proton import Condition, Delivery, Described, Endpoint, Message, Terminus, symbol, ulong
from proton.handlers import TransactionHandler
from proton.reactor import AtMostOnce, Copy, DurableSubscription, Filter, LinkOption, Selector
from proton.utils import LinkDetached


def refusal(sender, message):
    delivery = sender.send(message, error_states=[])
    assert delivery.remote_state == Delivery.REJECTED
    return delivery.remote.condition.name


def test_a_selector_picks_by_properties_and_headers_and_an_unknown_filter_is_not_echoed(amqp10):
    queue = amqp10.queue()
    sender = amqp10.sender(queue)
    for number in range(4):
        sender.send(Message(number, subject="order" if number else "other", properties={"n": number}))
    selector = Selector("n <> 2 AND JMSType = 'order'")
    selector.filter_set[symbol("odd")] = Described(symbol("acme:filter"), "x")
    receiver = amqp10.receiver(queue, options=selector)
    assert bodies(receiver.exactly(2)) == [1, 3]
    filters = receiver.link.remote_source.filter
    filters.rewind()
    filters.next()
    assert list(filters.get_object()) == ["selector"]


@pytest.mark.parametrize(
    ("address", "options", "reason"),
    [
        ("q", Selector("n >"), "invalid-field"),
        ("q?consumer.retroactive=true", None, "invalid-field"),
        ("temp-queue://nobody", None, "not-found"),
        ("topic://", None, "not-found"),
    ],
)
def test_a_refused_link_says_why(amqp10, address, options, reason):
    with pytest.raises(LinkDetached, match=reason):
        amqp10.receiver(address, options=options)


def test_an_exclusive_consumer_gets_everything(amqp10):
    queue = amqp10.queue()
    other, exclusive = amqp10.receiver(queue), amqp10.receiver(f"queue://{queue}?consumer.exclusive=true")
    amqp10.queue(holding="abc", name=queue)
    assert bodies(exclusive.take(3)) == list("abc")
    other.expect_nothing()


def test_no_local_leaves_out_the_connections_own(amqp10):
    topic, no_local = amqp10.topic(), Filter({symbol("no-local"): Described(ulong(0x468C00000003), [])})
    receiver = amqp10.receiver(topic, options=no_local)
    amqp10.sender(topic).send(Message("own"))
    amqp10.connect().create_sender(topic).send(Message("other"))
    assert bodies(receiver.exactly(1)) == ["other"]


def test_the_brokers_source_says_how_a_queue_or_a_topic_is_really_served(amqp10):
    no_local = Filter({symbol("no-local"): Described(ulong(0x468C00000003), [])})
    queue, topic = (amqp10.receiver(it, options=no_local).link.remote_source for it in (amqp10.queue(), amqp10.topic()))
    assert (queue.distribution_mode, topic.distribution_mode) == (Terminus.DIST_MODE_MOVE, Terminus.DIST_MODE_COPY)
    assert (b"no-local" in queue.filter.format(), b"no-local" in topic.filter.format()) == (False, True)


def test_a_browser_of_a_pattern_that_matches_no_queue_drains_at_once(amqp10):
    browser = amqp10.receiver(f"{unique()}.>", credit=0, options=Copy())
    browser.link.drain(5)
    amqp10.connection.wait(lambda: browser.link.credit == 0)
    browser.expect_nothing()


def test_a_browser_sees_all_takes_nothing_and_drains_at_the_end(amqp10):
    queue = amqp10.queue(holding="abc")
    browser = amqp10.receiver(queue, credit=2, options=Copy())
    assert bodies(browser.exactly(2)) == ["a", "b"]
    browser.link.drain(5)
    assert bodies(browser.take(1)) == ["c"]
    amqp10.connection.wait(lambda: browser.link.credit == 0)
    assert [(m.body, m.delivery_count) for m in amqp10.receiver(queue).take(3)] == [(body, 0) for body in "abc"]


def test_a_drain_takes_no_more_than_its_credit_and_credit_works_after_it(amqp10):
    receiver = amqp10.receiver(amqp10.queue(holding="abc"), credit=0, options=Selector("JMSPriority = 4"))
    receiver.link.drain(2)
    assert bodies(receiver.exactly(2)) == ["a", "b"]
    receiver.link.drain_mode = False
    receiver.link.flow(5)
    assert bodies(receiver.exactly(1)) == ["c"]


def test_the_anonymous_relay_routes_each_message_by_its_address(amqp10):
    queue, topic, relay = amqp10.queue(), amqp10.topic(), amqp10.sender(None)
    subscriber = amqp10.receiver(topic)
    assert refusal(relay, Message("nowhere")) == "amqp:not-found"
    relay.send(Message("queued", address=queue))
    relay.send(Message("published", address=topic))
    assert bodies(amqp10.receiver(queue).take(1) + subscriber.take(1)) == ["queued", "published"]


def test_a_dynamic_node_takes_replies_from_anybody_and_ends_with_its_link(amqp10):
    replies = amqp10.receiver(None)
    address, stranger = replies.link.remote_source.address, amqp10.connect()
    sender = stranger.create_sender(address)
    sender.send(Message("reply"))
    assert bodies(replies.take(1)) == ["reply"]
    with pytest.raises(LinkDetached, match="another connection"):
        stranger.create_receiver(address)
    replies.detach()
    assert refusal(sender, Message("late")) == "amqp:not-found"


class NoSource(LinkOption):
    def apply(self, link):
        link.source.type = Terminus.UNSPECIFIED


def test_a_durable_subscription_collects_until_its_link_is_closed(amqp10):
    topic, client = amqp10.topic(), unique()
    sender, first = amqp10.sender(topic), amqp10.connect(container_id=client)
    amqp10.receiver(topic, options=[DurableSubscription(), Selector("n > 0")], connection=first, name="sub")
    first.close()
    for number in range(2):
        sender.send(Message(number, properties={"n": number}))
    second = amqp10.connect(container_id=client)
    resumed = amqp10.receiver(topic, options=NoSource(), connection=second, name="sub")
    assert (resumed.link.remote_source.address, bodies(resumed.exactly(1))) == (topic, [1])
    resumed.detach()
    with pytest.raises(LinkDetached, match="not-found"):
        amqp10.receiver(topic, options=NoSource(), connection=second, name="sub")


def test_a_second_connection_of_a_container_has_all_but_durable_subscriptions(amqp10):
    client = unique()
    amqp10.connect(container_id=client)
    second = amqp10.connect(container_id=client)
    assert bodies(amqp10.receiver(amqp10.queue(holding="a"), connection=second).take(1)) == ["a"]
    with pytest.raises(LinkDetached, match="already connected"):
        amqp10.receiver(amqp10.topic(), options=DurableSubscription(), connection=second)


@pytest.mark.parametrize(("outcome", "cause"), [(Delivery.REJECTED, "no stock"), (Delivery.MODIFIED, "undeliverable")])
def test_a_dead_letter_keeps_its_types_gains_its_cause_and_no_longer_expires(amqp10, outcome, cause):
    queue, properties = amqp10.queue(), {"case": unique(), "typed": ulong(1)}
    sent = Message("a", id=uuid.uuid4(), durable=True, ttl=3600, expiry_time=time.time() + 3600, properties=properties)
    amqp10.sender(queue).send(sent)
    message = amqp10.receiver(queue).next()
    message.delivery.local.condition = Condition("acme:refused", "no stock")
    message.delivery.local.undeliverable = True
    settle(message, outcome)
    dead = amqp10.receiver("ActiveMQ.DLQ", options=Selector(f"case = '{properties['case']}'")).next()
    assert (dead.body, dead.id, dead.ttl, dead.expiry_time) == ("a", sent.id, 0, 0)
    assert type(dead.properties["typed"]) is ulong
    assert cause in dead.properties["dlqDeliveryFailureCause"]
    settle(dead, Delivery.ACCEPTED)


def test_only_a_failure_raises_the_delivery_count(amqp10):
    receiver, counts = amqp10.receiver(amqp10.queue(holding="a")), []
    for failed in [False, True, False, True, False]:
        message = receiver.next()
        counts.append(message.delivery_count)
        message.delivery.local.failed = failed
        settle(message, Delivery.MODIFIED)
    assert counts == [0, 0, 1, 1, 2]


def test_an_expired_message_is_not_delivered_and_a_delayed_one_comes_later(amqp10):
    queue = amqp10.queue()
    sender = amqp10.sender(queue)
    sender.send(Message("expired", expiry_time=time.time() - 1))
    sender.send(Message("next year", annotations={symbol("x-opt-delivery-time"): int(time.time() + 3e7) * 1000}))
    sender.send(Message("soon", annotations={symbol("x-opt-delivery-delay"): 50}))
    assert bodies(amqp10.receiver(queue).exactly(1)) == ["soon"]


def test_a_fired_message_has_no_annotation_that_would_schedule_it_again(amqp10):
    queue, own = amqp10.queue(), {symbol("x-own"): 1}
    timetable = {symbol(f"x-opt-delivery-{name}"): 1 for name in ("delay", "period", "repeat")}
    amqp10.sender(queue).send(Message("tick", annotations=timetable | own))
    assert [message.annotations for message in amqp10.receiver(queue).exactly(2)] == [own, own]


def test_a_resend_with_the_same_deduplication_key_is_stored_once(amqp10):
    queue, key = amqp10.queue(), {"x-deduplication-id": unique()}
    for connection in (amqp10.connect(), amqp10.connect()):
        connection.create_sender(queue).send(Message("once", durable=True, properties=key))
    assert bodies(amqp10.receiver(queue).exactly(1)) == ["once"]


def test_nobody_sends_as_another_user_and_a_settled_refusal_ends_the_link(amqp10):
    forged = Message("x", user_id=b"admin")
    assert refusal(amqp10.sender(amqp10.queue()), forged) == "amqp:unauthorized-access"
    sender = amqp10.sender(amqp10.queue(), AtMostOnce())
    with pytest.raises(LinkDetached, match="unauthorized-access"):
        sender.send(forged)
        amqp10.connection.wait(lambda: sender.link.state & Endpoint.REMOTE_CLOSED)


@pytest.mark.parametrize(
    "fields", [{"subject": "x" * 32_768}, {"properties": {"x" * 32_768: 1}}], ids=["field", "name"]
)
def test_a_name_that_other_protocols_would_cut_short_is_refused(amqp10, fields):
    assert refusal(amqp10.sender(amqp10.queue()), Message("x", **fields)) == "amqp:resource-limit-exceeded"


def test_the_other_protocols_get_the_natural_form_of_any_body_and_a_reply_gets_its_id_back(amqp10, stomp):
    queue, replies, request = amqp10.queue(), amqp10.receiver(None), uuid.uuid4()
    sender, deep = amqp10.sender(queue), json.loads("[" * 20 + "]" * 20)
    for body in [{1: request}, 42, deep]:
        sender.send(Message(body, id=request, reply_to=replies.link.remote_source.address))
    client = stomp.connect()
    client.subscribe(f"/queue/{queue}")
    mapped, scalar, opaque = client.messages.take(3)
    assert (json.loads(mapped.body), json.loads(scalar.body)) == ({"1": str(request)}, [42])
    assert opaque.body.startswith(b"\0\x53\x77")
    client.send(mapped.headers["reply-to"], b"done", {"correlation-id": mapped.headers["message-id"]})
    assert replies.next().correlation_id == request


class Transaction(TransactionHandler):
    def __init__(self, connection):
        self._connection, self._verdicts = connection, []
        self.own = connection.container.declare_transaction(connection.conn, handler=self)
        connection.wait(lambda: self.own.id)

    def on_transaction_committed(self, _):
        self._verdicts.append("committed")

    def on_transaction_aborted(self, _):
        self._verdicts.append("aborted")

    def end(self, fail):
        self.own.discharge(fail)
        self._connection.wait(lambda: self._verdicts)
        return self._verdicts[0]


@pytest.mark.parametrize("fail", [False, True], ids=["commit", "rollback"])
def test_a_transaction_moves_messages_wholly_or_not_at_all(amqp10, fail):
    source, target = amqp10.receiver(amqp10.queue(holding="ab")), amqp10.queue()
    sender, moved, transaction = amqp10.sender(target), amqp10.receiver(target), Transaction(amqp10.connection)
    for message in source.take(2):
        transaction.own.send(sender.link, Message(message.body, durable=True))
        transaction.own.accept(message.delivery)
    moved.expect_nothing()
    assert transaction.end(fail) == ("aborted" if fail else "committed")
    full, empty = (source, moved) if fail else (moved, source)
    assert [(m.body, m.delivery_count) for m in full.take(2)] == [("a", int(fail)), ("b", int(fail))]
    empty.expect_nothing()
