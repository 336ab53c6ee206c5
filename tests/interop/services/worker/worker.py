"""Awards a point for each 100 of a purchase. It has one bug, which REPAIRED=1 mends."""

import json
import logging
import os
import time

from clients import FAILURES, QUEUE, broker, database

REPAIRED = os.environ.get("REPAIRED") == "1"
AWARD = """
INSERT INTO balances VALUES (%(customer)s, %(total)s / 100)
ON CONFLICT (customer) DO UPDATE SET points = balances.points + excluded.points
"""
REMEMBER = "INSERT INTO handled VALUES (%(id)s) ON CONFLICT DO NOTHING"


def award(purchase):
    with database() as db:
        # Bug (double_write): without this record, a message that is delivered again earns its points again.
        if REPAIRED and db.execute(REMEMBER, purchase).rowcount == 0:
            return
        db.execute(AWARD, purchase)


while True:
    try:
        with broker() as connection:
            channel = connection.channel()
            channel.queue_declare(QUEUE, durable=True)
            for delivery, _, body in channel.consume(QUEUE):
                award(json.loads(body))
                channel.basic_ack(delivery.delivery_tag)
    except FAILURES as error:
        # Closing the connection gives the message back to the broker.
        logging.warning("starting again: %r", error)
        time.sleep(0.1)
