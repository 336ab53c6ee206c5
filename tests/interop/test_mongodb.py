"""A replica set behind one `mongodb` proxy, with PyMongo and the Node driver."""

import contextlib
from pathlib import Path

import pymongo
import pytest
from pymongo.errors import ConnectionFailure, OperationFailure

from verdicts import lose_answers, verdict_of

MONGODB = "protocol = 'mongodb'"
NODE = ["node", Path(__file__).parent / "node/mongodb-orders.js"]


def fail(command, more="count = 1"):
    return f"kind = 'error'\nmatch = {{ command = '{command}' }}\n{more}"


@pytest.fixture
def through(proxy, mongodb, shop):
    """Returns a run with this fault, and a client that goes through it."""
    with contextlib.ExitStack() as stack:

        def start(fault, lines="", **options):
            run = proxy(mongodb.seed, f"{MONGODB}\n{lines}", [fault])
            return run, stack.enter_context(mongodb.connect(run.address, **options))

        yield start


def test_every_member_is_reached_through_the_proxy(through, mongodb, shop):
    match = "match = { command = ['insert', 'find', 'getMore'], target = 'orders' }"
    fault = f"kind = 'latency'\ndelay = '1ms'\n{match}"
    run, client = through(fault, w=2, compressors="zlib")
    client.shop.orders.insert_many({"number": number, "notes": "x" * 100_000} for number in range(200))
    on_secondary = client.shop.orders.with_options(read_preference=pymongo.ReadPreference.SECONDARY)
    assert sorted(order["number"] for order in on_secondary.find(batch_size=60)) == list(range(200))
    ports = {port for _, port in client.nodes}
    assert len(ports) == 2 and ports.isdisjoint(mongodb.ports)
    client.close()
    assert verdict_of(run).hits == 1 + 4


WRITES = {
    "insert": lambda orders: orders.insert_one({"reference": "ord-1001", "quantity": 1}),
    "update": lambda orders: orders.update_one(
        {"reference": "ord-1001"}, {"$inc": {"quantity": 1}}, upsert=True
    ),
    "findAndModify": lambda orders: orders.find_one_and_update(
        {"reference": "ord-1001"}, {"$inc": {"quantity": 1}}, upsert=True
    ),
}


def total_quantity(shop):
    return sum(order["quantity"] for order in shop.orders.find())


@pytest.mark.parametrize("command", WRITES)
def test_the_drivers_retryable_write_is_done_once(through, shop, command):
    run, client = through(lose_answers(f"command = '{command}'"))
    WRITES[command](client.shop.orders)
    client.close()
    assert total_quantity(shop) == 1
    verdict_of(run).assert_agrees(repeated=False)


@pytest.mark.parametrize("retries_writes", [True, False], ids=["after the driver's", "alone"])
@pytest.mark.parametrize("command", WRITES)
def test_the_applications_own_retry_is_done_twice(through, shop, command, retries_writes):
    run, client = through(
        lose_answers(f"command = '{command}'", 1 + retries_writes), retryWrites=retries_writes
    )
    with pytest.raises(ConnectionFailure):
        WRITES[command](client.shop.orders)
    WRITES[command](client.shop.orders)
    client.close()
    assert total_quantity(shop) == 2
    verdict_of(run).assert_agrees(repeated=True)


@pytest.mark.parametrize(("program", "stored"), [("flawed", 6), ("repaired", 5)])
def test_the_node_driver_gives_up_and_the_application_retries(judge, mongodb, shop, program, stored):
    verdict = judge(mongodb.seed, lose_answers("command = 'insert'", 2), [*NODE, program], proxy=MONGODB)
    assert shop.orders.count_documents({}) == stored, verdict.log
    verdict.assert_agrees(repeated=program == "flawed")


@pytest.mark.parametrize(
    "fault",
    [
        fail("insert"),
        fail("update"),
        fail("commitTransaction"),
        lose_answers("command = 'commitTransaction'"),
    ],
    ids=["first write", "second write", "commit", "lost commit"],
)
def test_the_node_driver_completes_each_transaction_once(judge, mongodb, shop, fault):
    verdict = judge(mongodb.seed, fault, [*NODE, "transaction"], proxy=MONGODB)
    assert (verdict.hits, shop.orders.count_documents({}), total_quantity(shop)) == (1, 5, 10), verdict.log
    verdict.assert_passes()


@pytest.mark.parametrize(("options", "kind"), [("", "retry_storm"), ("?retryWrites=false", "double_write")])
def test_explore_blames_only_the_applications_retry(explore, mongodb, shop, options, kind):
    """With the driver's retry inside each of the application's three, one insert can take six attempts."""
    found = explore(f"{mongodb.seed}/{options}", "lost answer", [*NODE, "flawed"])
    assert found == ({"mongodb"}, [(kind, "insert orders")])


def test_an_error_ends_the_transaction_on_the_server(through, shop):
    _, client = through(fail("update", "code = 'WriteConflict'"))
    with client.start_session() as session:
        session.start_transaction()
        client.shop.orders.insert_one({"quantity": 1}, session=session)
        with pytest.raises(OperationFailure) as error:
            client.shop.orders.update_one({}, {"$inc": {"quantity": 1}}, session=session)
        assert error.value.has_error_label("TransientTransactionError")
        with pytest.raises(OperationFailure, match="NoSuchTransaction"):
            session.commit_transaction()
    assert total_quantity(shop) == 0


def test_the_driver_retries_a_write_after_a_failover_error(through, shop):
    run, client = through(fail("insert"))
    WRITES["insert"](client.shop.orders)
    client.close()
    assert (total_quantity(shop), verdict_of(run).hits) == (1, 1)


def test_tls_on_both_sides(through, mongodb, shop, ca, tmp_path):
    lines = f"tls = {{ cert = 'server.pem', key = 'server.key' }}\nupstream_tls = {{ ca = '{mongodb.ca}' }}"
    _, client = through(fail("insert", ""), lines, tls=True, tlsCAFile=str(tmp_path / "ca.pem"))
    with pytest.raises(pymongo.errors.NotPrimaryError):
        WRITES["insert"](client.shop.orders)
