"""An HTTP API that creates an order for each POST, whatever its format."""

import re
import uuid


def reference(request):
    """The order's own reference, such as `ord-1001`, from anywhere in the body."""
    found = re.search(rb"ord-\d+", request.body)
    return found and found[0].decode()


def idempotency_key(request):
    return request.headers["idempotency-key"]


class Orders:
    """With `key`, a request whose key was seen before gets the first answer again, and creates nothing."""

    def __init__(self, key=lambda _: None, names_orders=True):
        self.key, self.names_orders = key, names_orders
        self.requests, self.created, self.answers = [], [], {}

    def __call__(self, request):
        self.requests.append(request)
        if request.method == "GET":
            return 200, {}, {"status": "ok"}
        key = self.key(request)
        if key in self.answers:
            return self.answers[key]
        self.created.append(reference(request))
        order = {"id": str(uuid.uuid4()), "status": "accepted"}
        answer = (201, {}, order) if self.names_orders else (204, {}, None)
        if key:
            self.answers[key] = answer
        return answer
