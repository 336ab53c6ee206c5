"""Queues five orders with boto3, which retries by itself. The repair is a FIFO queue's deduplication id."""

import json
import os
import sys

import boto3

endpoint = os.environ["BROWNOUT_PROXY_UP"]
sqs = boto3.client(
    "sqs",
    endpoint_url=endpoint,
    region_name="eu-west-1",
    aws_access_key_id="testing",
    aws_secret_access_key="testing",
)

for number in range(1001, 1006):
    order = f"ord-{number}"
    body = json.dumps({"order": order, "sku": "kettle", "quantity": 1})
    if sys.argv[1] == "repaired":
        sqs.send_message(
            QueueUrl=f"{endpoint}/000000000000/orders.fifo",
            MessageBody=body,
            MessageGroupId="orders",
            MessageDeduplicationId=order,
        )
    else:
        sqs.send_message(QueueUrl=f"{endpoint}/000000000000/orders", MessageBody=body)
