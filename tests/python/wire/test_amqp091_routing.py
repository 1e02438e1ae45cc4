"""AMQP 0-9-1: exchanges and bindings."""

import pytest
from drivers.amqp091 import channel_error
from drivers.common import bodies, unique
from pika.exceptions import UnroutableError


def test_default_exchange_routes_by_queue_name(amqp):
    queue, other = amqp.queue(holding=[b"x"]), amqp.queue()
    [delivery] = amqp.drain(queue, 1)
    assert (delivery.method.exchange, delivery.method.routing_key) == ("", queue)
    assert amqp.ready(other) == 0


def test_direct_exchange_matches_the_key_literally(amqp):
    exchange = amqp.exchange("direct")
    first, second, star = (amqp.bound_queue(exchange, key) for key in ("a.b", "a.b", "a.*"))
    for key in ("a.b", "A.B", "a.*"):
        amqp.publish(exchange, key, key.encode())
    assert bodies(amqp.drain(first, 1)) == bodies(amqp.drain(second, 1)) == [b"a.b"]
    assert bodies(amqp.drain(star, 1)) == [b"a.*"]


def test_fanout_exchange_ignores_keys(amqp):
    exchange = amqp.exchange("fanout")
    queues = [amqp.bound_queue(exchange, key) for key in ("", "other")]
    amqp.publish(exchange, "any", b"x")
    for queue in queues:
        [delivery] = amqp.drain(queue, 1)
        assert (delivery.method.exchange, delivery.method.routing_key) == (exchange, "any")


def test_topic_exchange_wildcards(amqp):
    keys = ["", "a", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c", "b.c"]
    expected = {
        "#": keys,
        "*": ["a"],
        "a.*": ["a.b", "a.c"],
        "a.#": ["a", "a.b", "a.c", "a.b.c", "a..c", "a.b.b.c"],
        "a.*.c": ["a.b.c", "a..c"],
        "a.#.c": ["a.c", "a.b.c", "a..c", "a.b.b.c"],
        "#.b.#": ["a.b", "a.b.c", "a.b.b.c", "b.c"],
        "a.>": [],
    }
    exchange = amqp.exchange("topic")
    queues = {pattern: amqp.bound_queue(exchange, pattern) for pattern in expected}
    for key in keys:
        amqp.publish(exchange, key, b"x")
    routed = {
        pattern: [delivery.method.routing_key for delivery in amqp.drain(queue, amqp.ready(queue))]
        for pattern, queue in queues.items()
    }
    assert routed == expected


def test_headers_exchange_matches_all_by_default_or_any(amqp):
    exchange, wanted = amqp.exchange("headers"), {"format": "pdf", "pages": 3}
    implicit = amqp.bound_queue(exchange, match=wanted)
    every = amqp.bound_queue(exchange, match={"x-match": "all", **wanted})
    some = amqp.bound_queue(exchange, match={"x-match": "any", **wanted})
    amqp.publish(exchange, "", b"both", headers={**wanted, "extra": True})
    amqp.publish(exchange, "", b"one", headers={"format": "pdf", "pages": "3"})
    amqp.publish(exchange, "", b"none")
    assert bodies(amqp.drain(implicit, 1)) == bodies(amqp.drain(every, 1)) == [b"both"]
    assert bodies(amqp.drain(some, 2)) == [b"both", b"one"]


def test_standard_exchanges_exist_with_their_types(amqp):
    kinds = {"direct": "direct", "fanout": "fanout", "topic": "topic"}
    for name, kind in (kinds | {"headers": "headers", "match": "headers"}).items():
        amqp.admin.exchange_declare(f"amq.{name}", passive=True)
        amqp.admin.exchange_declare(f"amq.{name}", kind, durable=True)
    key = unique()
    queue = amqp.bound_queue("amq.topic", f"{key}.*")
    amqp.publish("amq.topic", f"{key}.x", b"x")
    assert bodies(amqp.drain(queue, 1)) == [b"x"]


def test_several_matching_bindings_give_one_copy(amqp):
    exchange = amqp.exchange("topic")
    queue = amqp.bound_queue(exchange, "a.*")
    amqp.admin.queue_bind(queue, exchange, "#")
    amqp.publish(exchange, "a.b", b"x")
    assert bodies(amqp.drain(queue, 1)) == [b"x"]


def test_one_unbind_removes_a_binding_made_twice(amqp):
    exchange = amqp.exchange("direct")
    queue = amqp.bound_queue(exchange, "key")
    amqp.admin.queue_bind(queue, exchange, "key")
    amqp.publish(exchange, "key", b"before", mandatory=True)
    amqp.admin.queue_unbind(queue, exchange, "key")
    with pytest.raises(UnroutableError):
        amqp.publish(exchange, "key", b"after", mandatory=True)
    assert bodies(amqp.drain(queue, 1)) == [b"before"]


def test_exchange_to_exchange_binding(amqp):
    source, destination = amqp.exchange("topic"), amqp.exchange("fanout", internal=True)
    queue = amqp.bound_queue(destination)
    amqp.admin.exchange_bind(destination, source, "eu.#")
    amqp.publish(source, "eu.paris", b"bound")
    amqp.publish(source, "us.boston", b"unmatched")
    amqp.admin.exchange_unbind(destination, source, "eu.#")
    amqp.publish(source, "eu.paris", b"unbound")
    [delivery] = amqp.drain(queue, 1)
    assert (delivery.body, delivery.method.exchange) == (b"bound", source)


def test_alternate_exchange_takes_the_unroutable_and_prevents_the_return(amqp):
    alternate = amqp.exchange("fanout")
    exchange = amqp.exchange("direct", {"alternate-exchange": alternate})
    matched, leftovers = (amqp.bound_queue(exchange, "known"), amqp.bound_queue(alternate))
    amqp.publish(exchange, "known", b"known", mandatory=True)
    amqp.publish(exchange, "unknown", b"unknown", mandatory=True)
    assert bodies(amqp.drain(matched, 1)) == [b"known"]
    [delivery] = amqp.drain(leftovers, 1)
    assert (delivery.method.exchange, delivery.method.routing_key) == (exchange, "unknown")


def test_deleting_an_exchange_removes_its_bindings(amqp):
    exchange = amqp.exchange("fanout")
    amqp.bound_queue(exchange)
    with channel_error(406):
        amqp.channel().exchange_delete(exchange, if_unused=True)
    amqp.admin.exchange_delete(exchange)
    amqp.admin.exchange_declare(exchange, "fanout", durable=True)
    with pytest.raises(UnroutableError):
        amqp.publish(exchange, "", b"x", mandatory=True)


def test_redeclaring_an_exchange_differently_is_406(amqp):
    exchange = amqp.exchange("direct")
    amqp.admin.exchange_declare(exchange, "direct", durable=True)
    amqp.admin.exchange_declare(exchange, "topic", passive=True)
    with channel_error(406):
        amqp.channel().exchange_declare(exchange, "topic", durable=True)
    with channel_error(406):
        amqp.channel().exchange_declare(exchange, "direct", durable=False)


def test_reserved_names_and_internal_exchanges_are_403(amqp):
    queue, internal = amqp.queue(), amqp.exchange("fanout", internal=True)
    with channel_error(403):
        amqp.channel().exchange_declare(f"amq.{unique()}", "direct")
    with channel_error(403):
        amqp.channel().queue_declare(f"amq.{unique()}", durable=True)
    with channel_error(403):
        amqp.channel().queue_bind(queue, "", "key")
    with channel_error(403):
        amqp.publish(internal, "", b"x")
