"""The scheme's own test: `python journey.py`. It does not notice points that come twice."""

import os
import time
from uuid import uuid4

import requests

SERVICE = f"http://127.0.0.1:{os.environ['PORT']}"

for total in (1200, 3400):
    customer = str(uuid4())
    requests.post(f"{SERVICE}/purchases", json={"customer": customer, "total": total}).raise_for_status()
    for pause in (0.2, 0.4, 1, 1.5):
        time.sleep(pause)
        if points := requests.get(f"{SERVICE}/customers/{customer}").json().get("points"):
            break
    assert points, "the purchase earned nothing"
