"""One fixture per protocol; each closes whatever its case opened."""

from contextlib import ExitStack, closing

import pytest

from . import packets
from .amqp091 import Amqp091
from .amqp10 import Amqp10
from .frames import Bare, Web
from .mqtt import Mqtt
from .stomp import Stomp


@pytest.fixture
def amqp():
    with closing(Amqp091()) as driver:
        yield driver


@pytest.fixture
def amqp10():
    with closing(Amqp10()) as driver:
        yield driver


@pytest.fixture
def stomp():
    with closing(Stomp()) as driver:
        yield driver


@pytest.fixture(params=[Bare, Web], ids=["tcp", "websocket"])
def dial(request):
    """Opens connections that speak STOMP byte by byte."""
    with ExitStack() as opened:
        yield lambda: opened.enter_context(closing(request.param()))


@pytest.fixture
def mqtt():
    with closing(Mqtt()) as driver:
        yield driver


@pytest.fixture
def peer():
    """Opens connections that speak MQTT 5 packet by packet."""
    with ExitStack() as opened:
        yield lambda transport=packets.Bare: opened.enter_context(closing(transport()))
