"""Refunds five orders with psycopg, and runs a transaction again if its connection is lost.

The repair records each refund under a unique key, in the transaction that pays it.
"""

import os
import sys
import time
from decimal import Decimal

import psycopg

URL = f"postgresql://postgres@{os.environ['BROWNOUT_PROXY_UP']}/postgres"


def refund(order, amount):
    with psycopg.connect(URL) as connection:
        if sys.argv[1] == "repaired":
            connection.execute("INSERT INTO refunds (reference, amount) VALUES (%s, %s)", [order, amount])
        connection.execute(
            "UPDATE payments SET refunded = refunded + %s WHERE reference = %s", [amount, order]
        )


for number in range(1001, 1006):
    for attempt in range(3):
        try:
            refund(f"ord-{number}", Decimal("5.00"))
            break
        except psycopg.errors.UniqueViolation:
            break
        except psycopg.OperationalError:
            if attempt == 2:
                raise
            time.sleep(0.1 * 2**attempt)
