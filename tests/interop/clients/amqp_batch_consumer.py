"""Inserts a queue's messages three at a time. The repair relies on a unique key."""

import json
import os
import sys

import pika
import psycopg

program, queue = sys.argv[1:]
conflict = " ON CONFLICT DO NOTHING" * (program == "repaired")
database = psycopg.connect(f"postgresql://postgres@{os.environ['BROWNOUT_PROXY_DB']}", autocommit=True)

with pika.BlockingConnection(pika.URLParameters(f"amqp://{os.environ['BROWNOUT_PROXY_UP']}")) as broker:
    channel, batch, last_tag = broker.channel(), [], 0
    for delivery, _, body in channel.consume(queue, inactivity_timeout=1):
        if delivery:
            batch.append(json.loads(body))
            last_tag = delivery.delivery_tag
        elif not batch:
            break
        if len(batch) == 3 or not delivery:
            rows = ", ".join(["(%s, %s)"] * len(batch))
            values = [message[key] for message in batch for key in ("order", "points")]
            database.execute(f"INSERT INTO points VALUES {rows}{conflict}", values)
            channel.basic_ack(last_tag, multiple=True)
            batch = []
