"""Stripe's route that creates a payment intent, with its idempotency keys."""

import secrets
import time
from urllib.parse import parse_qsl


class Payments:
    def __init__(self):
        self.intents, self.by_key = [], {}

    def __call__(self, request):
        assert (request.method, request.target) == ("POST", "/v1/payment_intents")
        key = request.headers["idempotency-key"]
        headers = {"request-id": f"req_{secrets.token_hex(7)}", "idempotency-key": key}
        if key in self.by_key:
            return 200, headers | {"idempotent-replayed": "true"}, self.by_key[key]
        form = dict(parse_qsl(request.body.decode()))
        self.by_key[key] = {
            "id": f"pi_{secrets.token_hex(12)}",
            "object": "payment_intent",
            "amount": int(form["amount"]),
            "currency": form["currency"],
            "created": int(time.time()),
            "metadata": {"order": form["metadata[order]"]},
            "status": "succeeded",
        }
        self.intents.append(self.by_key[key])
        return 200, headers, self.by_key[key]
