"""The native API as a generated client sees it. FERRYMQ_GRPC is the HOST:PORT of a node."""

import os
import queue
import subprocess
import sys
import time
import uuid
from pathlib import Path

import client_pb2 as pb
import grpc
import pytest
from client_pb2_grpc import BrokerStub
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

NODE = os.environ["FERRYMQ_GRPC"]
SERVICE = "ferrymq.client.Broker"
PATIENCE = 30


class Session:
    def __init__(self, channel, **options):
        self.requests: queue.Queue = queue.Queue()
        self.responses = BrokerStub(channel).Session(iter(self.requests.get, None), timeout=PATIENCE)
        self.deliveries = []
        self.tell(open=pb.Open(**options))
        assert next(self.responses).opened.broker == "test"

    def tell(self, **request):
        self.requests.put(pb.Request(**request))

    def ask(self, **request):
        """Returns the refusal's code, or None."""
        self.tell(id=7, **request)
        while (response := next(self.responses)).HasField("delivery"):
            self.deliveries.append(response.delivery)
        assert response.reply.id == 7
        return response.reply.refusal.code if response.reply.HasField("refusal") else None

    def publish(self, to, text, **options):
        return self.ask(publish=pb.Publish(message=pb.Message(destination=to, text=text), **options))

    def subscribe(self, to):
        assert self.ask(subscribe=pb.Subscribe(subscription=1, destination=to)) is None

    def receive(self):
        return self.deliveries.pop(0) if self.deliveries else next(self.responses).delivery


@pytest.fixture
def channel():
    with grpc.insecure_channel(NODE, options=[("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture
def name():
    return f"queue://{uuid.uuid4()}"


def end_of(responses):
    with pytest.raises(grpc.RpcError) as ended:
        list(responses)
    return ended.value.code()


def test_the_manuals_example_sends_and_receives():
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-B", str(Path(__file__).with_name("hello.py")), NODE]
    assert subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE) == "Hello\n"


def test_health_says_serving(channel):
    for service in ["", SERVICE]:
        answer = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=PATIENCE)
        assert answer.status == HealthCheckResponse.SERVING


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    method = DescriptorPool(database).FindServiceByName(SERVICE).methods_by_name["Session"]
    assert "publish" in method.input_type.fields_by_name


def test_the_broker_fills_in_what_a_message_leaves_out(channel, name):
    session = Session(channel)
    assert session.publish(name, "héllo", ttl_ms=600_000) is None
    session.subscribe(name)
    message = session.receive().message
    assert (message.text, message.priority, message.transient) == ("héllo", 4, False)
    assert message.id.startswith("ID:")
    assert abs(message.timestamp_ms / 1000 - time.time()) < 600
    assert message.expires_ms == message.timestamp_ms + 600_000


def test_a_newer_session_ends_the_older_and_its_resends_are_stored_once(channel, name):
    older = Session(channel, session_id=name)
    assert older.publish(name, "first", sequence=1) is None
    newer = Session(channel, session_id=name, resumed=True)
    assert end_of(older.responses) == grpc.StatusCode.ABORTED
    assert newer.publish(name, "first", sequence=1) is None
    assert newer.publish(name, "second", sequence=2) is None
    newer.subscribe(name)
    assert [newer.receive().message.text for _ in range(2)] == ["first", "second"]


def test_a_rolled_back_ack_can_be_made_again(channel, name):
    session = Session(channel)
    session.publish(name, "once")
    session.subscribe(name)
    tag = session.receive().tag
    for number, end in [(1, "rollback"), (2, "commit")]:
        session.tell(begin=number)
        session.tell(settle=pb.Settle(subscription=1, tag=tag, transaction=number))
        assert session.ask(**{end: number}) is None
    assert session.ask(cancel=pb.Cancel(subscription=1)) is None
    other = Session(channel)
    other.publish(name, "next")
    other.subscribe(name)
    assert other.receive().message.text == "next"


def test_heartbeats_come_on_request(channel):
    assert next(Session(channel, heartbeat_ms=50).responses).HasField("heartbeat")


def test_a_request_out_of_place_is_refused_and_the_session_goes_on(channel, name):
    session = Session(channel)
    session.subscribe(name)
    for request in [
        {},
        {"open": pb.Open()},
        {"begin": 0},
        {"publish": pb.Publish()},
        {"publish": pb.Publish(message=pb.Message(destination=name), sequence=1)},
        {"subscribe": pb.Subscribe(subscription=1, destination=name)},
        {"settle": pb.Settle(subscription=1, tag=1, outcome=pb.Settle.NACK, transaction=1)},
    ]:
        assert session.ask(**request) == pb.Refusal.INVALID_REQUEST, request
    assert session.ask(commit=9) == pb.Refusal.ROLLED_BACK
    assert session.publish(f"{name}.absent", "returned", mandatory=True) == pb.Refusal.UNROUTABLE
    assert session.ask(credit=pb.Credit(subscription=9, credit=1)) is None
    assert session.publish(name, "alive") is None
    assert session.receive().message.text == "alive"


@pytest.mark.parametrize("first", [b"\xff\xff\xff", pb.Request(begin=1).SerializeToString()])
def test_a_session_that_does_not_begin_with_open_is_ended(channel, first):
    responses = channel.stream_stream(f"/{SERVICE}/Session")(iter([first]), timeout=PATIENCE)
    assert end_of(responses) == grpc.StatusCode.INVALID_ARGUMENT
