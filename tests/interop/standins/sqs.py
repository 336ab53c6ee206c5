"""Amazon SQS's SendMessage, in its JSON protocol."""

import hashlib
import json
import uuid


class Queues:
    def __init__(self):
        self.messages, self.receipts = [], {}

    def __call__(self, request):
        assert request.headers["x-amz-target"] == "AmazonSQS.SendMessage"
        call = json.loads(request.body)
        is_fifo = call["QueueUrl"].endswith(".fifo")
        receipt = self.receipts.get(call["MessageDeduplicationId"]) if is_fifo else None
        if not receipt:
            self.messages.append(json.loads(call["MessageBody"]))
            digest = hashlib.md5(call["MessageBody"].encode()).hexdigest()
            receipt = {"MD5OfMessageBody": digest, "MessageId": str(uuid.uuid4())}
            if is_fifo:
                receipt["SequenceNumber"] = str(10**19 + len(self.messages))
                self.receipts[call["MessageDeduplicationId"]] = receipt
        return 200, {"content-type": "application/x-amz-json-1.0", "x-amzn-requestid": uuid.uuid4()}, receipt
