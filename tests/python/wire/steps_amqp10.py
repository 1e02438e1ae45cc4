"""Steps of tests/tests/wire/amqp10.rs, each for a broker that is set up for it."""

from contextlib import closing

import pytest
from drivers import frames10 as f
from drivers.amqp10 import settle
from drivers.common import AMQP_PORT, HOST, PATIENCE, bodies
from proton import Delivery, Message
from proton.utils import BlockingConnection, LinkDetached


@pytest.mark.parametrize("options", [{"allowed_mechs": "ANONYMOUS"}, {"sasl_enabled": False}], ids=str)
def test_limits_and_no_users_need_no_login(options):
    connection = BlockingConnection(f"amqp://{HOST}:{AMQP_PORT}", timeout=PATIENCE, **options)
    assert connection.create_sender("open").send(Message("hello")).remote_state == Delivery.ACCEPTED
    connection.close()


def test_limits_end_the_link_of_a_message_that_is_too_large(amqp10):
    sender = amqp10.sender("large")
    assert sender.link.remote_max_message_size == 1 << 20
    with pytest.raises(LinkDetached, match="message-size-exceeded"):
        sender.send(Message(bytes(3 << 20), inferred=True))
    amqp10.sender("large").send(Message(bytes(1_000_000), inferred=True))
    assert len(amqp10.receiver("large").exactly(1)[0].body) == 1_000_000


def test_limits_bound_the_unfinished_messages_of_a_connection():
    with closing(f.Socket()) as peer:
        peer.begin()
        for handle in range(3):
            peer.sender("large", handle)
            for _ in range(7):
                peer.transfer(handle, bytes(100_000), handle, more=True)
        handle, _, error, *_ = peer.expect(f.DETACH)
        assert (handle, f.condition(error)) == (2, "amqp:resource-limit-exceeded")


def test_limits_hold_one_sender_until_there_is_room(amqp10):
    sender = amqp10.sender("small")
    deliveries = [sender.link.send(Message(body, durable=True)) for body in "abc"]
    amqp10.connection.wait(lambda: deliveries[0].settled)
    amqp10.queue(holding="another link goes on")
    assert not deliveries[2].settled
    receiver = amqp10.receiver("small")
    for body in "abc":
        [message] = receiver.take(1)
        assert bodies([message]) == [body]
        settle(message, Delivery.ACCEPTED)
    amqp10.connection.wait(lambda: deliveries[2].settled)


def test_limits_do_not_hide_that_a_held_client_has_gone(amqp10):
    amqp10.queue(holding="a", name="stuck")
    with closing(f.Socket()) as peer:
        peer.begin()
        peer.receiver("stuck")
        peer.flow(1)
        peer.expect(f.TRANSFER)
        peer.sender("stuck", handle=1)
        for delivery in range(43):  # more than the broker reads of held sends
            peer.transfer(delivery, f.value_section(bytes(100_000)), handle=1)
    assert bodies(amqp10.receiver("stuck", credit=1).take(1)) == ["a"]


def test_limits_reject_what_a_full_queue_refuses(amqp10):
    sender = amqp10.sender("refusing")
    sender.send(Message("a"))
    assert sender.send(Message("b"), error_states=[]).remote.condition.name == "amqp:resource-limit-exceeded"
