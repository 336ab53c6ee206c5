"""Stands in for the warehouse. It ships once for each Idempotency-Key."""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

shipments: dict[str, str] = {}


class Warehouse(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        is_order = self.rfile.read(int(self.headers.get("content-length", 0))).startswith(b"{")
        new_id = str(uuid.uuid4())
        key = self.headers.get("idempotency-key") or new_id
        shipment = shipments.setdefault(key, new_id) if is_order else None
        body = json.dumps({"id": shipment, "shipments": len(shipments)}).encode()
        self.send_response(201 if is_order else 400)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Warehouse).serve_forever()
