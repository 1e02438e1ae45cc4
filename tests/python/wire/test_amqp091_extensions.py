"""AMQP 0-9-1: the less common features. Every case passes on RabbitMQ 4.2 too."""

import pika
import pytest
from drivers.amqp091 import Consumer, channel_error, flags, persistent, round_trip, sever
from drivers.common import bodies, eventually, numbered, unique
from pika.exceptions import ConnectionClosedByBroker, NackError, ProbableAccessDeniedError

REPLY_TO = "amq.rabbitmq.reply-to"


def deaths(delivery):
    return [(death["queue"], death["reason"], death["count"]) for death in delivery.properties.headers["x-death"]]


def test_another_virtual_host_is_refused_by_name(amqp):
    with pytest.raises(ProbableAccessDeniedError, match="530.*billing"):
        amqp.connect(virtual_host="billing")


def test_a_small_frame_max_is_kept_in_both_directions(amqp):
    queue, channel, body = amqp.queue(), amqp.connect(frame_max=8192).channel(), bytes(range(256)) * 100
    channel.basic_publish("", queue, body)
    assert Consumer(channel, queue).next().body == body


def test_an_empty_queue_name_stands_for_the_last_declared(amqp):
    channel, exchange = amqp.channel(), amqp.exchange("direct")
    with channel_error(404):
        amqp.channel().basic_get("")
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind("", exchange, "")
    amqp.publish(exchange, queue, b"x", mandatory=True)
    assert channel.basic_get("")[2] == b"x"


def test_cc_and_bcc_add_routing_keys_and_bcc_is_hidden(amqp):
    exchange = amqp.exchange("direct")
    queues = [amqp.bound_queue(exchange, key) for key in ("to", "cc", "bcc")]
    amqp.publish(exchange, "to", b"x", headers={"CC": ["cc"], "BCC": ["bcc"]})
    for queue in queues:
        [delivery] = amqp.drain(queue, 1)
        assert (delivery.method.routing_key, delivery.properties.headers) == ("to", {"CC": ["cc"]})
    with channel_error(406):
        amqp.publish(exchange, "to", b"x", headers={"CC": "cc"})


def test_headers_exchange_with_presence_and_x_headers(amqp):
    exchange = amqp.exchange("headers")
    present = amqp.bound_queue(exchange, match={"tenant": None})
    with_x = amqp.bound_queue(exchange, match={"x-match": "all-with-x", "x-kind": "a"})
    without_x = amqp.bound_queue(exchange, match={"x-match": "any", "x-kind": "a"})
    amqp.publish(exchange, "", b"tenant", headers={"tenant": "north"})
    amqp.publish(exchange, "", b"kind", headers={"x-kind": "a"})
    assert (bodies(amqp.drain(present, 1)), bodies(amqp.drain(with_x, 1))) == ([b"tenant"], [b"kind"])
    assert amqp.ready(without_x) == 0
    with channel_error(406):
        amqp.channel().queue_bind(present, exchange, "", {"x-match": "most"})


def test_auto_delete_exchange_goes_with_its_last_binding(amqp):
    exchange = amqp.exchange("fanout", auto_delete=True)
    amqp.admin.queue_delete(amqp.bound_queue(exchange))
    with channel_error(404):
        amqp.channel().exchange_declare(exchange, passive=True)


def test_unbinding_what_is_not_bound_succeeds(amqp):
    queue = amqp.queue()
    amqp.admin.queue_unbind(queue, "amq.direct", "never")
    amqp.admin.queue_unbind(unique(), unique(), "never")
    assert amqp.exists(queue)


def test_an_unknown_exchange_type_is_406(amqp):
    with channel_error(406):
        amqp.channel().exchange_declare(unique(), "x-delayed-message")


def test_a_name_with_wildcards_and_commas_is_only_a_name(amqp):
    prefix, channel = unique(), amqp.channel()
    names = [f"{prefix}.*", f"{prefix}.a", f"{prefix}.a,{prefix}.b", f"{prefix}.>"]
    consumers = [Consumer(channel, channel.queue_declare(name, exclusive=True).method.queue) for name in names]
    for name in names:
        amqp.publish("", name, name.encode())
    assert [consumer.exactly(1)[0].body.decode() for consumer in consumers] == names


def test_global_prefetch_is_shared_and_applies_to_running_consumers(amqp):
    channel, queues = amqp.channel(), [amqp.queue(holding=numbered(3)) for _ in range(2)]
    channel.basic_qos(prefetch_count=2, global_qos=True)
    first, second = (Consumer(channel, queue) for queue in queues)
    first.take(2)
    second.expect_nothing()
    channel.basic_qos(prefetch_count=5, global_qos=True)
    eventually(lambda: sum(map(amqp.ready, queues)), 1)


def test_prefetch_applies_only_to_later_consumers(amqp):
    channel, queues = amqp.channel(prefetch=1), [amqp.queue(holding=numbered(3)) for _ in range(2)]
    first = Consumer(channel, queues[0])
    channel.basic_qos(prefetch_count=2)
    Consumer(channel, queues[1]).exactly(2)
    first.exactly(1)


def test_a_consumer_without_prefetch_holds_any_number(amqp):
    queue, channel = amqp.queue(), amqp.channel()
    for body in numbered(1200):
        channel.basic_publish("", queue, body)
    assert bodies(Consumer(channel, queue).take(1200)) == numbered(1200)
    channel.basic_ack(0, multiple=True)
    channel.close()
    assert amqp.ready(queue) == 0


def test_one_ack_covers_gets_and_consumers_that_were_cancelled(amqp):
    channel, fetched, pushed = amqp.channel(), amqp.queue(holding=numbered(3)), amqp.queue(holding=numbered(2))
    channel.basic_get(fetched)
    consumer = Consumer(channel, pushed)
    consumer.take(2)
    channel.basic_cancel(consumer.tag)
    channel.basic_get(fetched)
    channel.basic_get(fetched)
    channel.basic_reject(2)
    channel.basic_ack(4, multiple=True)
    channel.close()
    assert (flags(amqp.drain(fetched, 1)), flags(amqp.drain(pushed, 1))) == ([(b"2", True)], [(b"0", True)])


def test_a_get_is_no_consumer_and_does_not_end_an_auto_delete_queue(amqp):
    queue = amqp.queue(holding=numbered(2), auto_delete=True)
    with amqp.channel() as channel:
        channel.basic_get(queue)
        assert amqp.consumers(queue) == 0
    eventually(lambda: amqp.ready(queue), 2)


def test_purge_spares_what_is_unacked(amqp):
    queue, channel = amqp.queue(holding=numbered(3)), amqp.channel()
    channel.basic_get(queue)
    assert amqp.admin.queue_purge(queue).method.message_count == 2
    channel.close()
    assert bodies(amqp.drain(queue, 1)) == [b"0"]


def test_a_consumer_of_higher_priority_is_served_while_it_has_room(amqp):
    queue = amqp.queue()
    low, high = Consumer(amqp.channel(), queue), Consumer(amqp.channel(prefetch=2), queue, arguments={"x-priority": 5})
    for body in numbered(3):
        amqp.publish("", queue, body)
    assert (bodies(high.take(2)), bodies(low.take(1))) == ([b"0", b"1"], [b"2"])


def test_single_active_consumer_is_followed_by_the_next(amqp):
    queue, connection = amqp.queue({"x-single-active-consumer": True}), amqp.connect()
    active = Consumer(connection.channel(), queue)
    waiting = Consumer(amqp.channel(), queue)
    for body in numbered(2):
        amqp.publish("", queue, body)
    active.take(2)
    waiting.expect_nothing()
    sever(connection)
    assert flags(waiting.take(2)) == [(b"0", True), (b"1", True)]


def test_an_exclusive_consumer_cannot_join_others(amqp):
    queue = amqp.queue()
    Consumer(amqp.channel(), queue)
    with channel_error(403):
        Consumer(amqp.channel(), queue, exclusive=True)


def test_a_prefetch_size_closes_the_connection_with_540(amqp):
    with pytest.raises(ConnectionClosedByBroker, match="540"):
        amqp.channel().basic_qos(prefetch_size=1)


def test_transaction_defers_rejects_and_returns_until_its_commit(amqp):
    queue, dead = amqp.dead_lettering_queue(holding=numbered(3))
    channel, returns = amqp.channel(), []
    channel.add_on_return_callback(lambda *returned: returns.append(returned[-1]))
    channel.tx_select()
    tags = [channel.basic_get(queue)[0].delivery_tag for _ in range(3)]
    channel.basic_publish("", unique(), b"rolled back", mandatory=True)
    channel.tx_rollback()
    channel.basic_reject(tags[0], requeue=False)
    channel.basic_reject(tags[1], requeue=True)
    channel.basic_ack(tags[2], multiple=True)
    channel.basic_publish("", unique(), b"returned", mandatory=True)
    channel.basic_publish("", queue, b"sent")
    round_trip(channel)
    amqp.connection.process_data_events()
    assert (amqp.ready(queue), amqp.ready(dead), returns) == (0, 0, [])
    channel.tx_commit()
    eventually(lambda: returns, [b"returned"], pause=amqp.connection.process_data_events)
    channel.close()
    assert (bodies(amqp.drain(queue, 2)), bodies(amqp.drain(dead, 1))) == ([b"1", b"sent"], [b"0"])


def test_a_commit_into_a_full_queue_is_406(amqp):
    queue, channel = amqp.queue({"x-max-length": 1, "x-overflow": "reject-publish"}, holding=[b"x"]), amqp.channel()
    channel.tx_select()
    channel.basic_publish("", queue, b"y")
    with channel_error(406):
        channel.tx_commit()
    assert bodies(amqp.drain(queue, 1)) == [b"x"]


def test_max_length_bytes_counts_bodies(amqp):
    queue = amqp.queue({"x-max-length-bytes": 10}, holding=[b"aaaa", b"bbbb", b"cccccc"])
    assert bodies(amqp.drain(queue, 2)) == [b"bbbb", b"cccccc"]


def test_max_length_does_not_count_what_is_unacked(amqp):
    queue = amqp.queue({"x-max-length": 1, "x-overflow": "reject-publish"}, holding=[b"held"])
    amqp.channel().basic_get(queue)
    amqp.publish("", queue, b"ready")
    with pytest.raises(NackError):
        amqp.publish("", queue, b"refused")


def test_reject_publish_dlx_nacks_and_dead_letters(amqp):
    queue, dead = amqp.dead_lettering_queue({"x-max-length": 1, "x-overflow": "reject-publish-dlx"}, [b"kept"])
    with pytest.raises(NackError):
        amqp.publish("", queue, b"refused")
    [letter] = amqp.drain(dead, 1)
    assert (letter.body, deaths(letter)) == (b"refused", [(queue, "maxlen", 1)])


def test_eleven_priorities_stay_apart(amqp):
    queue = amqp.queue({"x-max-priority": 10})
    for priority in range(11):
        amqp.publish("", queue, b"x", priority=priority)
    assert [delivery.properties.priority for delivery in amqp.drain(queue, 11)] == list(range(10, -1, -1))


def test_a_full_priority_queue_drops_from_its_head(amqp):
    queue = amqp.queue({"x-max-priority": 5, "x-max-length": 2})
    for priority in (1, 5, 3):
        amqp.publish("", queue, b"%d" % priority, priority=priority)
    assert bodies(amqp.drain(queue, 2)) == [b"3", b"1"]


def test_an_exclusive_queue_is_never_durable(amqp):
    queue = amqp.queue(exclusive=True, durable=True)
    assert amqp.admin.queue_declare(queue, exclusive=True, durable=False).method.queue == queue


def test_a_retry_loop_through_a_delay_queue_keeps_its_history(amqp):
    wait = unique()
    work = amqp.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait})
    back = {"x-message-ttl": 20, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work}
    amqp.admin.queue_declare(wait, exclusive=True, arguments=back)
    consumer = Consumer(amqp.channel(), work)
    amqp.publish("", work, b"x", message_id="7", headers={"tenant": "north"})
    for _ in range(2):
        consumer.channel.basic_reject(consumer.next().tag, requeue=False)
    delivery = consumer.next()
    headers = delivery.properties.headers
    assert deaths(delivery) == [(wait, "expired", 2), (work, "rejected", 2)]
    assert (headers["x-first-death-queue"], headers["x-last-death-queue"], headers["tenant"]) == (work, wait, "north")
    assert (delivery.properties.message_id, delivery.properties.delivery_mode) == ("7", 2)


def test_a_published_x_death_is_not_history(amqp):
    queue, dead = amqp.dead_lettering_queue({"x-message-ttl": 0})
    amqp.publish("", queue, b"x", headers={"x-death": [{"queue": dead, "reason": "expired", "count": 5}]})
    assert deaths(amqp.drain(dead, 1)[0]) == [(queue, "expired", 1)]


def test_a_zero_expiration_reaches_a_waiting_consumer(amqp):
    queue = amqp.queue()
    consumer = Consumer(amqp.channel(), queue)
    amqp.publish("", queue, b"x", expiration="0")
    assert consumer.next().properties.expiration == "0"


@pytest.mark.parametrize(
    "arguments",
    [{"x-expires": 0}, {"x-dead-letter-routing-key": "alone"}, {"x-max-priority": 256}, {"x-queue-type": "lazy"}],
    ids=str,
)
def test_further_invalid_arguments_are_406(amqp, arguments):
    with channel_error(406):
        amqp.channel().queue_declare(unique(), durable=True, arguments=arguments)


def test_direct_reply_to_can_be_probed_and_needs_its_consumer(amqp):
    requests, client = amqp.queue(), amqp.connect().channel()
    assert amqp.consumers(REPLY_TO) == 1
    with channel_error(406):
        Consumer(amqp.channel(), REPLY_TO)
    replies = Consumer(client, REPLY_TO, auto_ack=True)
    client.basic_publish("", requests, b"ping", persistent(reply_to=REPLY_TO))
    name = amqp.drain(requests, 1)[0].properties.reply_to
    assert amqp.consumers(name) == 1
    client.basic_cancel(replies.tag)
    eventually(lambda: amqp.exists(name), False)
    with channel_error(406):
        client.basic_publish("", requests, b"ping", pika.BasicProperties(reply_to=REPLY_TO))
        round_trip(client)


def test_a_header_named_like_a_property_stays_a_header(amqp):
    queue, sent = amqp.queue(), persistent(content_type="text/plain", headers={"content-type": "a/b", "app-id": 1})
    amqp.admin.basic_publish("", queue, b"\xff", sent)
    [delivery] = amqp.drain(queue, 1)
    assert (vars(delivery.properties), delivery.body) == (vars(sent), b"\xff")
