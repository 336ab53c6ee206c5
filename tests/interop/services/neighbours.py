"""The sample services' neighbours: payments over HTTPS, and a catalog over plain HTTP."""

import argparse
import json
import secrets
import signal
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Payments(Handler):
    lock = threading.Lock()
    charges = {}
    first_answers = {}

    def do_POST(self):
        try:
            fields = dict(json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0)))))
        except (TypeError, ValueError):
            return self.answer(400, {"error": "the body must be a JSON object"})
        action = {"/v1/charges": self.charge, "/v1/refunds": self.refund}.get(self.path)
        if not action:
            return self.answer(404, {"error": "no such route"})
        key = self.headers.get("Idempotency-Key")
        with self.lock:
            answer = self.first_answers.get((self.path, key)) or action(fields)
            if key:
                self.first_answers[self.path, key] = answer
        self.answer(*answer)

    def do_GET(self):
        """Lists the charges, or those of one `?reference=`, so that a test can count them."""
        url = urlsplit(self.path)
        if url.path != "/v1/charges":
            return self.answer(404, {"error": "no such route"})
        wanted = parse_qs(url.query).get("reference")
        with self.lock:
            found = [each for each in self.charges.values() if not wanted or each["reference"] in wanted]
        self.answer(200, {"data": found})

    def charge(self, fields):
        if not isinstance(fields.get("amount"), int) or not fields.get("reference"):
            return 400, {"error": "a charge needs an amount and a reference"}
        charge = {
            "id": f"ch_{secrets.token_hex(12)}",
            "amount": fields["amount"],
            "reference": fields["reference"],
        }
        self.charges[charge["id"]] = charge | {"refunded": False}
        return 201, charge

    def refund(self, fields):
        """Takes a `charge`, or a `reference` from a caller that never learned its charge's id."""
        found = [
            each
            for each in self.charges.values()
            if each["id"] == fields.get("charge") or each["reference"] == fields.get("reference")
        ]
        if not found:
            return 404, {"error": "no such charge"}
        amount = sum(each["amount"] for each in found if not each["refunded"])
        for each in found:
            each["refunded"] = True
        return 201, {"id": f"re_{secrets.token_hex(12)}", "charge": found[0]["id"], "amount": amount}


class Catalog(Handler):
    """Knows every name, so that journeys can make up their own."""

    def do_GET(self):
        match urlsplit(self.path).path.split("/")[1:]:
            case ["products", sku]:
                self.answer(200, {"sku": sku, "description": "Hand-made, and dishwasher safe."})
            case ["venues", venue]:
                self.answer(200, {"venue": venue, "address": "1 Harbour Road"})
            case ["recommendations"]:
                self.answer(200, {"skus": ["teapot", "saucer"]})
            case ["delivery"]:
                self.answer(200, {"days": 2})
            case ["offers"]:
                self.answer(200, {"offers": ["Bring a friend"]})
            case _:
                self.answer(404, {"error": "no such route"})


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments-port", type=int, required=True)
    parser.add_argument("--catalog-port", type=int, required=True)
    parser.add_argument("--cert", required=True)
    parser.add_argument("--key", help="if it is not in the certificate's file")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.cert, options.key)
    payments = Server(("127.0.0.1", options.payments_port), Payments)
    # Each connection's own thread does the handshake, so a stalled one holds up no other.
    payments.socket = context.wrap_socket(payments.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=payments.serve_forever, daemon=True).start()
    Server(("127.0.0.1", options.catalog_port), Catalog).serve_forever()


if __name__ == "__main__":
    main()
