"""The gRPC service of `clients/shipping.proto`."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc

messages, services = grpc.protos_and_services("clients/shipping.proto")


class Shipping(services.ShippingServicer):
    def __init__(self):
        self.shipments, self.by_request_id = [], {}

    def CreateShipment(self, request, _):
        if request.request_id in self.by_request_id:
            return self.by_request_id[request.request_id]
        shipment = messages.Shipment(id=str(uuid.uuid4()), order=request.order)
        self.shipments.append(shipment)
        if request.request_id:
            self.by_request_id[request.request_id] = shipment
        return shipment


@contextlib.contextmanager
def serve(shipping):
    server = grpc.server(ThreadPoolExecutor(1))
    services.add_ShippingServicer_to_server(shipping, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)
