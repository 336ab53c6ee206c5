"""Writes the invoices that the shop queues in a Redis list. One worker runs at a time."""

import logging
import time

from clients import FAILURES, PAUSES, select, sql, store, transaction

WAITING, TAKEN, FAILED = "invoices:waiting", "invoices:taken", "invoices:failed"
log = logging.getLogger("worker")


def write_invoice(order):
    for row in select("SELECT id, customer, total FROM orders WHERE id = CAST(:id AS uuid)", id=order):
        transaction(sql("INSERT INTO invoices VALUES (:id, :customer, :total) ON CONFLICT DO NOTHING", **row))


def handle(order):
    for pause in (0, *PAUSES):
        time.sleep(pause)
        try:
            write_invoice(order)
        except FAILURES as error:
            log.warning("no invoice for %s yet: %s", order, error)
        else:
            store.lrem(TAKEN, 1, order)
            return
    # The job is kept for an operator, and does not hold up those behind it.
    store.lmove(TAKEN, FAILED, "RIGHT", "LEFT")


def run():
    while True:
        try:
            # A job stays in TAKEN until it is done, so neither a lost answer nor a restart loses it.
            while order := store.lindex(TAKEN, -1):
                handle(order)
            while True:
                # The wait is shorter than the socket's timeout.
                if order := store.blmove(WAITING, TAKEN, 0.5, "RIGHT", "LEFT"):
                    handle(order)
        except FAILURES as error:
            log.warning("the queue is unavailable: %s", error)
            time.sleep(1)


if __name__ == "__main__":
    run()
