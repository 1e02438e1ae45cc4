"""One fixture per protocol; each closes whatever its case opened."""

from contextlib import ExitStack, closing

import pytest

from .amqp091 import Amqp091
from .frames import Bare, Web
from .stomp import Stomp


@pytest.fixture
def amqp():
    with closing(Amqp091()) as driver:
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
