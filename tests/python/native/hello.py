"""Sends a message and receives it: python hello.py HOST:PORT"""

import queue
import sys

import client_pb2 as pb
import grpc
from client_pb2_grpc import BrokerStub

requests: queue.Queue = queue.Queue()
responses = BrokerStub(grpc.insecure_channel(sys.argv[1])).Session(iter(requests.get, None))

requests.put(pb.Request(open=pb.Open()))
requests.put(pb.Request(id=1, publish=pb.Publish(message=pb.Message(destination="queue://hello", text="Hello"))))
requests.put(pb.Request(id=2, subscribe=pb.Subscribe(subscription=1, destination="queue://hello", credit=1)))
for response in responses:
    if response.reply.HasField("refusal"):
        sys.exit(response.reply.refusal.reason)
    if response.HasField("delivery"):
        print(response.delivery.message.text)
        requests.put(pb.Request(settle=pb.Settle(subscription=1, tag=response.delivery.tag)))
        requests.put(None)  # Ends the session; the loop ends once the ack is durable.
