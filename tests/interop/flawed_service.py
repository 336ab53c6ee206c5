"""A service and its dependency in one process, for the scenarios that `init` drafts.

The first argument names the service's one bug. With any other word it is sound.
"""

import json
import os
import sys
import threading
import time
import uuid
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

BUG = sys.argv[1]
ATTEMPTS = {"storm": 20, "gives-up": 1}.get(BUG, 3)
TIMEOUT_SECONDS = None if BUG == "no-timeout" else 1
poisoned = threading.Event()
shipments: dict[str, str] = {}


def ship(order: bytes) -> bool:
    headers = {} if BUG == "no-key" else {"idempotency-key": str(uuid.uuid4())}
    request = Request(f"{os.environ['WAREHOUSE_URL']}/shipments", order, headers)
    for _ in range(ATTEMPTS):
        try:
            with urlopen(request, timeout=TIMEOUT_SECONDS) as answer:
                return "id" in json.loads(answer.read())
        except HTTPError as refusal:
            if BUG == "gives-up":
                return False
            time.sleep(0.01 if BUG == "hasty" else int(refusal.headers.get("retry-after", 0)))
        except ValueError:
            if BUG == "poisoned":
                poisoned.set()
            return False
        except (OSError, HTTPException):
            if BUG == "swallows":
                return True
    return False


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        order = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/shipments":
            key = self.headers.get("idempotency-key") or str(uuid.uuid4())
            if BUG == "jams" and key in shipments:
                poisoned.set()
            status, state = 201, {"id": shipments.setdefault(key, str(uuid.uuid4()))}
        else:
            status, state = (201 if not poisoned.is_set() and ship(order) else 502), {}
        body = json.dumps(state).encode()
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
warehouse, front = (ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) for port in sys.argv[2:])
threading.Thread(target=warehouse.serve_forever, daemon=True).start()
front.serve_forever()
