"""Ships five orders with grpcio, retrying on UNAVAILABLE. The repair is a request id in the message."""

import os
import sys
import time
import uuid

import grpc

messages, services = grpc.protos_and_services("shipping.proto")


def ship(shipping, order):
    request_id = str(uuid.uuid4()) if sys.argv[1] == "repaired" else None
    for attempt in range(3):
        request = messages.CreateShipmentRequest(
            order=order, carrier="post", requested_at_micros=time.time_ns() // 1000, request_id=request_id
        )
        try:
            return shipping.CreateShipment(request, timeout=20)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or attempt == 2:
                raise
            time.sleep(0.1 * 2**attempt)


with grpc.insecure_channel(os.environ["BROWNOUT_PROXY_UP"].removeprefix("http://")) as channel:
    for number in range(1001, 1006):
        ship(services.ShippingStub(channel), f"ord-{number}")
