"""Verdicts on HTTP writes that lose their answers, however a client builds its retry."""

import contextlib
import http.client
import itertools
import json
import time
import uuid

import pytest

from request_builders import BUILDERS, JSON, document, json_with_the_time, multipart, signed_as_aws_does
from servers import PATIENCE, free_port
from standins import web
from standins.orders import Orders, reference
from verdicts import lose_answers, verdict_of

ORDERS = [f"ord-{number}" for number in range(1001, 1007)]
POSTS = "method = 'POST'"


class Caller:
    """A client with one connection, which it opens again after a lost answer."""

    def __init__(self, port):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def send(self, target, headers=JSON, body=b"", method="POST"):
        """The status, or None if the answer was lost."""
        try:
            self.connection.request(method, target, body, headers)
            response = self.connection.getresponse()
            response.read()
            return response.status
        except ConnectionError:
            self.connection.close()
            return None

    def retry(self, build, *arguments):
        """Builds the request afresh for each of up to two attempts."""
        assert self.send(*build(*arguments)) or self.send(*build(*arguments))


@pytest.fixture
def through(proxy):
    """Starts a service behind a fault, and gives the run and a caller."""
    with contextlib.ExitStack() as stack:

        def start(service, fault=None):
            run = proxy(stack.enter_context(web.serve(service)), faults=[fault or lose_answers(POSTS)])
            return run, Caller(run.port)

        yield start


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
class TestARequestBuiltAfreshForEachAttempt:
    def test_is_a_double_write_when_the_upstream_does_the_work_again(self, through, build):
        orders = Orders()
        run, caller = through(orders)
        for order in ORDERS:
            caller.retry(build, order)
        assert orders.created == [ORDERS[0], *ORDERS]
        verdict_of(run).assert_agrees(repeated=True)

    def test_passes_when_the_upstream_knows_the_order_again(self, through, build):
        orders = Orders(key=reference)
        run, caller = through(orders)
        for order in ORDERS:
            caller.retry(build, order)
        assert (orders.created, len(orders.requests)) == (ORDERS, len(ORDERS) + 1)
        verdict_of(run).assert_agrees(repeated=False)

    def test_is_not_mistaken_for_the_next_order_of_a_caller_that_gave_up(self, through, build):
        orders = Orders()
        run, caller = through(orders)
        statuses = [caller.send(*build(order)) for order in ORDERS]
        assert (orders.created, statuses.count(None)) == (ORDERS, 1)
        verdict_of(run).assert_agrees(repeated=False)


@pytest.mark.parametrize("build", [signed_as_aws_does, json_with_the_time, multipart])
def test_a_rebuilt_retry_is_found_with_no_other_traffic_to_learn_from(through, build):
    orders = Orders()
    run, caller = through(orders)
    caller.retry(build, ORDERS[0])
    assert orders.created == [ORDERS[0]] * 2
    verdict_of(run).assert_agrees(repeated=True)


@pytest.mark.parametrize("honoured", [True, False], ids=["honoured", "ignored"])
@pytest.mark.parametrize("header", ["idempotency-key", "x-client-token"])
def test_a_key_protects_a_write_only_if_the_upstream_honours_it(through, header, honoured):
    orders = Orders(key=lambda request: request.headers[header] if honoured else None)
    run, caller = through(orders)
    for order in ORDERS:
        request = ("/orders", JSON | {header: str(uuid.uuid4())}, document(reference=order))
        assert caller.send(*request) or caller.send(*request)
    assert orders.created == (ORDERS if honoured else [ORDERS[0], *ORDERS])
    verdict_of(run).assert_agrees(repeated=not honoured)


@pytest.mark.parametrize("names_orders", [True, False], ids=["answers with ids", "empty answers"])
@pytest.mark.parametrize("body", [document(sku="kettle"), b""], ids=["one body", "no body"])
class TestFortyIdenticalOrders:
    def test_never_pass_when_one_is_retried(self, through, body, names_orders):
        orders = Orders(names_orders=names_orders)
        run, caller = through(orders)
        for _ in range(40):
            caller.retry(lambda: ("/orders", JSON, body))
        assert len(orders.created) == 41
        verdict_of(run).assert_no_pass()

    def test_never_fail_when_none_is_retried(self, through, body, names_orders):
        orders = Orders(names_orders=names_orders)
        run, caller = through(orders)
        statuses = [caller.send("/orders", JSON, body) for _ in range(40)]
        assert (len(orders.created), statuses.count(None)) == (40, 1)
        verdict_of(run).assert_no_blame()


@pytest.mark.parametrize("retries", [True, False], ids=["retried", "not retried"])
def test_identical_orders_are_counted_against_the_load(judge, retries):
    orders, port, checkouts = Orders(), free_port(), []

    def shop(request):
        checkouts.append(request)
        caller, order = Caller(port), ("/orders", JSON, document(sku="kettle"))
        status = caller.send(*order) or (retries and caller.send(*order))
        return status or 502, {}, {}

    with web.serve(orders) as upstream, web.serve(shop) as front:
        load = f"[load]\nurl = '{front}/checkout'\nmethod = 'POST'\nrate = 20\nduration = '2s'"
        fault = lose_answers(POSTS) + "at = '1s'"
        verdict = judge(upstream, fault, proxy=f"listen = '127.0.0.1:{port}'", scenario=load)
    assert (len(orders.created), verdict.hits) == (len(checkouts) + retries, 1)
    verdict.assert_agrees(repeated=retries)


@pytest.mark.parametrize(
    "method, crowd, lost",
    [
        ("POST", "/articles/{}/likes", "/articles/blue-heron/likes"),
        ("POST", "/articles/{}/likes", "/orders"),
        ("GET", "/{}", "/orders"),
        ("GET", "/wiki/{0}/revisions/{0}", "/wiki/blue-heron/comments"),
    ],
)
def test_a_double_write_is_found_after_thousands_of_paths_made_of_words(through, method, crowd, lost):
    words = "amber brook cedar delta ember fern grove harbor island juniper kelp lantern meadow".split()
    slugs = ["-".join(three) for three in itertools.product(words, repeat=3)]
    orders = Orders()
    run, caller = through(orders, lose_answers(f"path = '{lost}'"))
    for slug in slugs:
        assert caller.send(crowd.format(slug), method=method) in (200, 201)
    caller.retry(lambda: (lost, JSON, document(reference=ORDERS[0])))
    assert (len(slugs), orders.created.count(ORDERS[0])) == (2197, 2)
    verdict = verdict_of(run)
    verdict.assert_agrees(repeated=True)
    assert verdict.double_writes[0]["path"] == lost.replace("blue-heron", "{id}")


CALL_IDS = itertools.count(1)


def rpc(method, *params):
    return {"jsonrpc": "2.0", "id": next(CALL_IDS), "method": method, "params": params}


def posting(target, content, **headers):
    return (
        target,
        JSON | {name.replace("_", "-"): value for name, value in headers.items()},
        json.dumps(content),
    )


def graphql(text, order, **rest):
    return posting("/graphql", {"query": text, "variables": {"reference": order}, **rest})


FIND = "query Find($reference: ID!) { order(reference: $reference) { status } }"
PLACE = "mutation Place($reference: ID!) { placeOrder(reference: $reference) { id } }"
READS = {
    "JSON-RPC": lambda order: posting("/", rpc("eth_getBalance", order, "latest")),
    "JSON-RPC with one id": lambda order: posting("/", rpc("eth_getBalance", order, "latest") | {"id": 1}),
    "JSON-RPC batch": lambda order: posting("/rpc", [rpc("orders.get", order), rpc("orders.list")]),
    "GraphQL": lambda order: graphql(FIND, order),
    "GraphQL shorthand": lambda order: posting("/graphql", {"query": f'{{ order(id: "{order}") {{ id }} }}'}),
    "GraphQL by name": lambda order: graphql(f"{PLACE}\n{FIND}", order, operationName="Find"),
    "Elasticsearch": lambda order: posting("/orders/_search", {"query": {"term": {"reference": order}}}),
    "DynamoDB": lambda order: posting(
        "/",
        {"TableName": "orders", "Key": {"reference": {"S": order}}},
        content_type="application/x-amz-json-1.0",
        x_amz_target="DynamoDB_20120810.GetItem",
    ),
    "Twirp": lambda order: posting("/twirp/shop.Orders/GetOrder", {"reference": order}),
}
WRITES = {
    "JSON-RPC": lambda order: posting("/rpc", rpc("orders.create", order)),
    "JSON-RPC batch": lambda order: posting("/rpc", [rpc("orders.list"), rpc("orders.create", order)]),
    "GraphQL": lambda order: graphql(PLACE, order),
    "GraphQL by name": lambda order: graphql(f"{FIND}\n{PLACE}", order, operationName="Place"),
    "Twirp": lambda order: posting("/twirp/shop.Orders/CreateOrder", {"reference": order}),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_by_post_may_be_retried(through, name):
    reads = []

    def lookup(request):
        reads.append(reference(request))
        # What is read may change between two attempts.
        return 200, {}, {"result": {"reference": reads[-1], "as_of": time.time_ns()}}

    run, caller = through(lookup)
    for order in ORDERS:
        caller.retry(READS[name], order)
    assert reads == [ORDERS[0], *ORDERS]
    verdict_of(run).assert_passes()


@pytest.mark.parametrize("name", WRITES)
def test_a_write_in_a_protocol_that_reads_by_post_is_still_a_write(through, name):
    orders = Orders()

    def endpoint(request):
        _, headers, order = orders(request)
        return 200, headers, {"result": order}

    run, caller = through(endpoint)
    for order in ORDERS:
        caller.retry(WRITES[name], order)
    assert orders.created == [ORDERS[0], *ORDERS]
    verdict_of(run).assert_agrees(repeated=True)


@pytest.mark.parametrize("notices", [1, 6], ids=["once", "six times"])
@pytest.mark.parametrize(
    "header, value",
    [
        ("x-api-key", "key-{}"),
        ("x-tenant-id", "{}"),
        ("authorization", "Bearer {}"),
        ("cookie", "session={}"),
    ],
)
def test_the_same_request_for_two_accounts_is_no_retry(through, header, value, notices):
    orders = Orders()
    run, caller = through(orders)
    accounts = [value.format(uuid.uuid4().hex) for _ in range(2)]
    wanted = list(itertools.product(ORDERS[:notices], accounts))
    statuses = [
        caller.send("/notices", JSON | {header: account}, document(reference=order))
        for order, account in wanted
    ]
    received = [(reference(request), request.headers[header]) for request in orders.requests]
    assert (received, statuses.count(None)) == (wanted, 1)
    verdict_of(run).assert_no_blame()


@pytest.mark.parametrize(
    "template, matching, others",
    [
        (
            "/orders/{id}",
            ["/orders/17", "/orders/17?full=1", "/orders/blue-heron", f"/orders/{uuid.UUID(int=7)}"],
            ["/orders/17/lines", "/orders", "/orders/", "/old/orders/17", "/refunds/17"],
        ),
        (
            "/users/{id}/orders/{id}",
            ["/users/4/orders/17", "/users/blue.heron/orders/a%2Fb"],
            ["/users/4/orders", "/users/4/refunds/17", "/users/4/5/orders/17"],
        ),
        ("/{tenant}/orders", ["/north/orders"], ["/orders", "/north/orders/17"]),
    ],
)
def test_a_fault_matches_a_path_template(through, template, matching, others):
    orders = Orders()
    _, caller = through(orders, f"kind = 'error'\nmatch.path = '{template}'")
    statuses = {target: caller.send(target) for target in matching + others}
    assert statuses == dict.fromkeys(matching, 503) | dict.fromkeys(others, 201)
    assert [request.target for request in orders.requests] == others


def test_the_path_of_a_finding_aims_a_fault_that_finds_it_again(through):
    def pay(match, number):
        orders = Orders()
        run, caller = through(orders, lose_answers(match))
        caller.retry(lambda: (f"/orders/{number}/payments", JSON, document(reference=ORDERS[0])))
        verdict = verdict_of(run)
        assert (verdict.hits, orders.created) == (1, [ORDERS[0]] * 2)
        [finding] = verdict.double_writes
        return finding

    first = pay(POSTS, 17)
    assert first["path"] == "/orders/{id}/payments"
    assert pay(f"path = '{first['path']}'", 18)["signature"] == first["signature"]


BIRDS = "heron plover curlew avocet dunlin gannet osprey petrel".split()
PRIVATE_SEGMENTS = {
    "dotted names": [f"amber.{bird}" for bird in BIRDS],
    "plain names": BIRDS,
    "addresses": [f"{bird}@example.com" for bird in BIRDS],
    "one dotted name": ["amber.heron"],
    "one token of small letters": ["qzkxvbnwpfhtrjdlmsgc"],
    "one token of mixed letters": ["aKeoRuiTnaWeolSiaePu"],
}


@pytest.fixture
def order_as(judge):
    """Orders once as each user with curl, and retries the answers that are lost."""

    def run(users):
        orders = Orders()
        script = """
            for user; do
                order() { curl -s -d sku=kettle -H "x-attempt: $1" "$BROWNOUT_PROXY_UP/users/$user/orders"; }
                order 1 || order 2
            done
        """
        fault = lose_answers("header = { x-attempt = '1' }", count=len(users))
        with web.serve(orders) as url:
            verdict = judge(url, fault, ["sh", "-c", script, "sh", *users], agent="access_log = 'access.log'")
        sent_twice = [f"/users/{user}/orders" for user in users for _ in range(2)]
        assert [request.target for request in orders.requests] == sent_twice
        return verdict

    return run


@pytest.mark.parametrize("name", PRIVATE_SEGMENTS)
def test_a_name_or_token_in_a_path_is_kept_nowhere(order_as, shell, state, tmp_path, name):
    users = PRIVATE_SEGMENTS[name]
    verdict = order_as(users)
    kept = {
        "result": json.dumps(verdict.result),
        "progress": verdict.log,
        "access log": (tmp_path / "access.log").read_text(),
        "store": "".join(path.read_text("latin-1") for path in state.glob("brownout.db*")),
    }
    for form in ("text", "markdown", "html", "junit"):
        kept[form] = shell("brownout", "runs", "show", verdict.run_id, "--format", form).stdout
    assert [place for place, text in kept.items() if "orders" not in text] in ([], ["progress"])
    assert [place for place, text in kept.items() if any(user in text for user in users)] == []
    verdict.assert_agrees(repeated=True)
    [finding] = verdict.double_writes
    assert (finding["path"], finding["count"]) == ("/users/{id}/orders", len(users))


def test_one_bug_keeps_its_signature_whoever_is_named_in_the_path(order_as):
    runs = [order_as(users) for users in (BIRDS[:4], BIRDS[4:], ["17"])]
    assert all(verdict.double_writes for verdict in runs)
    assert len({finding["signature"] for verdict in runs for finding in verdict.double_writes}) == 1
