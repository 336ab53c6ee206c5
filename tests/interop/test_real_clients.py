"""Real clients on their default settings, each with a flawed and a repaired use under lost answers.

Every program does one piece of work for each of five orders. The server's own record says whether any
was done twice, and the verdict must agree.
"""

import json
import os
import sys
from pathlib import Path

import pytest

from databases import JAVA
from standins import shipping, web
from standins.orders import Orders, idempotency_key
from standins.payments import Payments
from standins.sqs import Queues
from verdicts import lose_answers

HERE = Path(__file__).parent
ORDERS = [f"ord-{number}" for number in range(1001, 1006)]
POSTS = "method = 'POST'"
POSTGRES, REDIS = "protocol = 'postgres'", "protocol = 'redis'"


@pytest.fixture(params=["flawed", "repaired"])
def use(request):
    return request.param


def python(name, use):
    return [sys.executable, HERE / "clients" / name, use]


def java(name, use):
    return [*JAVA, HERE / "clients" / name, use]


def node(name, use):
    return ["node", HERE / "node" / name, use]


def check(verdict, record, use, lost=1):
    """`record` names the order of each piece of work that the server did."""
    repeated = use == "flawed"
    assert (sorted(set(record)), len(record), verdict.hits) == (ORDERS, len(ORDERS) + repeated, lost), (
        verdict.log
    )
    assert verdict.result["command"] == {"code": 0}, verdict.log
    verdict.assert_agrees(repeated)


def test_boto3(judge, use):
    queues = Queues()
    # The client looks neither for a metadata service nor at the settings of whoever runs the tests.
    env = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with web.serve(queues) as url:
        verdict = judge(url, lose_answers(POSTS), python("queue_orders.py", use), env=env)
    check(verdict, [message["order"] for message in queues.messages], use)


def test_stripe(judge, use):
    payments = Payments()
    # The client makes three attempts before the program hears of an error.
    with web.serve(payments) as url:
        verdict = judge(url, lose_answers(POSTS, count=3), python("charge_orders.py", use))
    check(verdict, [intent["metadata"]["order"] for intent in payments.intents], use, lost=3)


@pytest.mark.parametrize(
    "runtime, program", [(node, "post-orders.js"), (java, "PostOrders.java")], ids=["fetch", "HttpClient"]
)
def test_http_client(judge, runtime, program, use):
    orders = Orders(key=idempotency_key)
    with web.serve(orders) as url:
        verdict = judge(url, lose_answers(POSTS), runtime(program, use))
    check(verdict, orders.created, use)


def test_grpcio(judge, use):
    service = shipping.Shipping()
    fault = lose_answers("path = '/shop.Shipping/CreateShipment'")
    with shipping.serve(service) as address:
        verdict = judge(address, fault, python("ship_orders.py", use), proxy="protocol = 'grpc'")
    check(verdict, [shipment.order for shipment in service.shipments], use)


@pytest.fixture
def on_postgres(judge, postgres_port):
    def run(lost, command):
        return judge(
            f"127.0.0.1:{postgres_port}", lose_answers(f"command = '{lost}'"), command, proxy=POSTGRES
        )

    return run


def test_pgjdbc(on_postgres, postgres, use):
    unique = "UNIQUE" if use == "repaired" else ""
    postgres.execute(
        f"CREATE TABLE orders (id bigserial PRIMARY KEY, reference text {unique}, placed_at timestamptz);"
        "CREATE TABLE lines (order_id bigint REFERENCES orders, sku text)"
    )
    verdict = on_postgres("COMMIT", java("StoreOrders.java", use))
    stored = postgres.execute("SELECT reference FROM orders JOIN lines ON order_id = id")
    check(verdict, [order for (order,) in stored], use)


def test_psycopg(on_postgres, postgres, use):
    postgres.execute(
        "CREATE TABLE payments (reference text PRIMARY KEY, refunded numeric DEFAULT 0);"
        "CREATE TABLE refunds (reference text PRIMARY KEY, amount numeric)"
    )
    postgres.execute("INSERT INTO payments SELECT unnest(%s::text[])", [ORDERS])
    verdict = on_postgres("COMMIT", python("refund_orders.py", use))
    refunds_of_five = postgres.execute("SELECT reference FROM payments, generate_series(5, refunded, 5)")
    check(verdict, [order for (order,) in refunds_of_five], use)


def test_node_postgres(on_postgres, postgres, use):
    postgres.execute("CREATE TABLE orders (id uuid PRIMARY KEY, reference text, placed_at timestamptz)")
    verdict = on_postgres("INSERT", node("store-orders.js", use))
    check(verdict, [order for (order,) in postgres.execute("SELECT reference FROM orders")], use)


def test_redis_py(judge, redis_port, redis_server, use):
    fault = lose_answers("command = ['INCR', 'SADD']")
    verdict = judge(f"127.0.0.1:{redis_port}", fault, python("count_parcels.py", use), proxy=REDIS)
    count = redis_server.scard if use == "repaired" else redis_server.get
    check(verdict, [order for order in ORDERS for _ in range(int(count(f"parcels:{order}")))], use)


def test_ioredis(judge, redis_port, redis_server, use):
    fault = lose_answers("command = ['LPUSH', 'ZADD']")
    verdict = judge(f"127.0.0.1:{redis_port}", fault, node("queue-emails.js", use), proxy=REDIS)
    read = redis_server.zrange if use == "repaired" else redis_server.lrange
    check(verdict, [json.loads(job)["order"] for job in read("emails", 0, -1)], use)
