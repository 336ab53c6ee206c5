"""Awards points for five orders in a consumer group. The repair relies on a unique key."""

import json
import os
import sys

import confluent_kafka
import psycopg

insert = "INSERT INTO points VALUES (%s, %s)" + " ON CONFLICT DO NOTHING" * (sys.argv[1] == "repaired")
database = psycopg.connect(f"postgresql://postgres@{os.environ['BROWNOUT_PROXY_DB']}", autocommit=True)
consumer = confluent_kafka.Consumer(
    {
        "bootstrap.servers": os.environ["BROWNOUT_PROXY_UP"],
        "group.id": "points",
        "auto.offset.reset": "earliest",
    }
)
consumer.subscribe(["orders"])

while message := consumer.poll(30):
    order = json.loads(message.value())
    database.execute(insert, [order["order"], order["points"]])
    if order["order"] == "ord-1005":
        try:
            consumer.commit(asynchronous=False)
            break
        except confluent_kafka.KafkaException as error:
            print(error, file=sys.stderr)
consumer.close()
