"""Ways in which clients build a request for an order. Two calls in a row never give the same bytes.

Each gives a target, headers and a body.
"""

import base64
import gzip
import hashlib
import hmac
import itertools
import json
import time
import uuid
import zlib
from datetime import UTC, datetime
from urllib.parse import urlencode

from google.protobuf.struct_pb2 import Struct

JSON = {"content-type": "application/json"}
TURNS = itertools.count()


def document(**fields):
    return json.dumps(fields).encode()


def now():
    return datetime.now(UTC).isoformat()


def sign(*parts):
    return hmac.new(b"secret", repr(parts).encode(), hashlib.sha256).hexdigest()


def signed_as_aws_does(order):
    body, date = document(reference=order, sku="kettle"), now()
    authorization = (
        "AWS4-HMAC-SHA256 Credential=testing/20270131/eu-west-1/sqs/aws4_request, "
        f"SignedHeaders=host;x-amz-date, Signature={sign(body, date)}"
    )
    return "/messages", JSON | {"x-amz-date": date, "authorization": authorization}, body


def with_a_new_web_token(order):
    claims = [document(alg="HS256"), document(sub="shop", iat=int(time.time()), jti=str(uuid.uuid4()))]
    parts = [*claims, bytes.fromhex(sign(*claims))]
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return "/orders", JSON | {"authorization": f"Bearer {token}"}, document(reference=order, sku="kettle")


def signed_in_the_query(order):
    body, nonce = document(reference=order, sku="kettle"), uuid.uuid4().hex
    return f"/orders?{urlencode({'key': 'shop', 'nonce': nonce, 'signature': sign(body, nonce)})}", JSON, body


def json_with_the_time(order):
    return "/orders", JSON, document(reference=order, sku="kettle", at=now())


def json_with_a_nested_nonce(order):
    meta = {"trace": uuid.uuid4().hex, "sent": time.time()}
    return "/orders", JSON, document(orders=[{"reference": order, "sku": "kettle"}], meta=meta)


def json_in_another_order(order):
    fields = [("reference", order), ("sku", "kettle"), ("quantity", 1)]
    return "/orders", JSON, document(**dict(fields[::-1] if next(TURNS) % 2 else fields))


def json_lines(order):
    body = document(create={"at": now()}) + b"\n" + document(reference=order, sku="kettle") + b"\n"
    return "/orders", {"content-type": "application/x-ndjson"}, body


def gzipped_json(order):
    target, headers, body = json_with_the_time(order)
    return target, headers | {"content-encoding": "gzip"}, gzip.compress(body)


def form(order):
    body = urlencode({"reference": order, "sku": "kettle", "timestamp": time.time_ns() // 1000}).encode()
    return "/orders", {"content-type": "application/x-www-form-urlencoded"}, body


def deflated_form(order):
    target, headers, body = form(order)
    return target, headers | {"content-encoding": "deflate"}, zlib.compress(body)


def multipart(order):
    boundary = uuid.uuid4().hex
    parts = [
        f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in {"reference": order, "sku": "kettle"}.items()
    ]
    body = f"{''.join(parts)}--{boundary}--\r\n".encode()
    return "/orders", {"content-type": f"multipart/form-data; boundary={boundary}"}, body


def xml(order):
    body = (
        f'<?xml version="1.0"?><order sent="{now()}"><reference>{order}</reference><sku>kettle</sku></order>'
    )
    return "/orders", {"content-type": "application/xml"}, body.encode()


def protobuf(order):
    message = Struct()
    message.update({"reference": order, "sku": "kettle", "at": time.time()})
    return (
        "/orders",
        {"content-type": "application/x-protobuf"},
        message.SerializeToString(deterministic=True),
    )


BUILDERS = [
    signed_as_aws_does,
    with_a_new_web_token,
    signed_in_the_query,
    json_with_the_time,
    json_with_a_nested_nonce,
    json_in_another_order,
    json_lines,
    gzipped_json,
    form,
    deflated_form,
    multipart,
    xml,
    protobuf,
]
