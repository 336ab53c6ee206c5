"""Charges five orders with Stripe's client, and tries again when the client gives up.

The client keeps one key through its own retries, but makes a new one for each call. The repair is a key
that belongs to the order.
"""

import os
import sys

import stripe

stripe.api_key = "sk_test_local"
stripe.api_base = os.environ["BROWNOUT_PROXY_UP"]
stripe.enable_telemetry = False


def charge(order):
    options = {"idempotency_key": f"charge-{order}"} if sys.argv[1] == "repaired" else {}
    for attempt in range(3):
        try:
            return stripe.PaymentIntent.create(
                amount=2400, currency="eur", confirm=True, metadata={"order": order}, **options
            )
        except stripe.APIConnectionError:
            if attempt == 2:
                raise


for number in range(1001, 1006):
    charge(f"ord-{number}")
