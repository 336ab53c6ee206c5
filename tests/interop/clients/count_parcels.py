"""Counts a parcel for each of five orders with redis-py, which retries by itself.

The repair keeps a set of parcels rather than a counter.
"""

import os
import sys

import redis

host, port = os.environ["BROWNOUT_PROXY_UP"].split(":")
cache = redis.Redis(host=host, port=int(port))

for number in range(1001, 1006):
    if sys.argv[1] == "repaired":
        cache.sadd(f"parcels:ord-{number}", f"parcel-{number}-1")
    else:
        cache.incr(f"parcels:ord-{number}")
