"""Awards points for each message of a queue until it is empty. The repair relies on a unique key."""

import json
import os
import sys

import pika
import psycopg

program, queue = sys.argv[1:]
insert = "INSERT INTO points VALUES (%s, %s)" + " ON CONFLICT DO NOTHING" * (program == "repaired")
database = psycopg.connect(f"postgresql://postgres@{os.environ['BROWNOUT_PROXY_DB']}", autocommit=True)

for _ in range(3):
    try:
        with pika.BlockingConnection(
            pika.URLParameters(f"amqp://{os.environ['BROWNOUT_PROXY_UP']}")
        ) as broker:
            channel = broker.channel()
            for delivery, _, body in channel.consume(queue, inactivity_timeout=1):
                if delivery is None:
                    break
                message = json.loads(body)
                database.execute(insert, [message["order"], message["points"]])
                channel.basic_ack(delivery.delivery_tag)
        break
    except pika.exceptions.AMQPConnectionError:
        continue
