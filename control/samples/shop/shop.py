"""A shop that has each order shipped by a warehouse. It has two bugs, for Brownout to find."""

import json
import os
import time
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ATTEMPTS = 3
TIMEOUT_SECONDS = 0.8


def ship(warehouse: str, order: bytes) -> bool:
    headers = {"content-type": "application/json"}
    for attempt in range(ATTEMPTS):
        time.sleep(0.05 * attempt)
        try:
            with urlopen(
                Request(f"{warehouse}/shipments", order, headers), timeout=TIMEOUT_SECONDS
            ) as answer:
                answer.read()
                return True
        except HTTPError as refusal:
            if refusal.code < 500:
                return refusal.code != 400
        except (OSError, HTTPException):
            pass
    return False


class Shop(BaseHTTPRequestHandler):
    def route(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        match f"{self.command} {self.path}":
            case "GET /health":
                self.answer(200, "up")
            case "POST /orders" if ship(os.environ["WAREHOUSE_URL"], body):
                self.answer(201, "shipped")
            case "POST /orders":
                self.answer(502, "not shipped")
            case _:
                self.answer(404, "no such page")

    def answer(self, status: int, state: str) -> None:
        body = json.dumps({"state": state}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = route


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shop).serve_forever()
