"""Python's grpcio, as client and server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.wrappers_pb2 import BytesValue

Code = grpc.StatusCode
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
CODEC = (BytesValue.FromString, BytesValue.SerializeToString)
GRPC = "protocol = 'grpc'\n"


class Service:
    def __init__(self, credentials=None):
        self.calls = []
        self.began, self.ended = threading.Event(), threading.Event()
        self.server = grpc.server(ThreadPoolExecutor(16), options=UNLIMITED)
        handlers = {
            "Echo": grpc.unary_unary_rpc_method_handler(self.echo, *CODEC),
            "Fail": grpc.unary_unary_rpc_method_handler(self.fail, *CODEC),
            "Hang": grpc.unary_unary_rpc_method_handler(self.hang, *CODEC),
            "Spell": grpc.unary_stream_rpc_method_handler(self.spell, *CODEC),
            "Join": grpc.stream_unary_rpc_method_handler(self.join, *CODEC),
            "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, _: messages, *CODEC),
        }
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.T", handlers)])
        if credentials:
            port = self.server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self.server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        self.server.start()

    def echo(self, message, context):
        self.calls.append((time.monotonic(), context.time_remaining()))
        ours = [pair for pair in context.invocation_metadata() if pair.key.startswith("x-")]
        context.send_initial_metadata(ours)
        context.set_trailing_metadata(ours[::-1])
        return message

    def fail(self, _, context):
        context.abort(Code.NOT_FOUND, "no such thing: é 100%")

    def hang(self, message, context):
        context.add_callback(self.ended.set)
        self.began.set()
        self.ended.wait(30)
        return message

    def spell(self, message, _):
        return (BytesValue(value=bytes([byte])) for byte in message.value)

    def join(self, messages, _):
        return BytesValue(value=b"".join(message.value for message in messages))


@pytest.fixture
def service():
    service = Service()
    yield service
    service.server.stop(0)


def method(channel, name, form="unary_unary"):
    return getattr(channel, form)(f"/t.T/{name}", *CODEC[::-1])


def connect(address, *options):
    return grpc.insecure_channel(address, [*UNLIMITED, *options])


def echo(channel, value=b"x" * 1000, timeout=20):
    return method(channel, "Echo")(BytesValue(value=value), timeout=timeout).value


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value


def everything(channel, service):
    """What each form of call gives."""
    metadata = [("x-text", "a b"), ("x-text", "again"), ("x-raw-bin", b"\0\xff")]
    _, call = method(channel, "Echo").with_call(BytesValue(), metadata=metadata)
    many = [BytesValue(value=b"%d" % number) for number in range(3000)]
    failed = failure(lambda: method(channel, "Fail")(BytesValue()))
    seen = {
        "unary": echo(channel),
        "large": echo(channel, bytes(range(256)) * 100_000),
        "metadata": (call.initial_metadata(), call.trailing_metadata()),
        "error": (failed.code(), failed.details()),
        "unknown": failure(lambda: method(channel, "Nope")(BytesValue())).code(),
        "server stream": list(method(channel, "Spell", "unary_stream")(BytesValue(value=b"abc" * 1000))),
        "client stream": method(channel, "Join", "stream_unary")(iter(many)),
        "both streams": list(method(channel, "Chat", "stream_stream")(iter(many))),
    }
    for name in ("cancelled", "deadline"):
        service.began, service.ended = threading.Event(), threading.Event()
        call = method(channel, "Hang").future(BytesValue(), timeout=0.5 if name == "deadline" else None)
        assert service.began.wait(20)
        if name == "cancelled":
            call.cancel()
        seen[name] = (call.code(), service.ended.wait(20))
    return seen


def test_every_form_of_call_gives_the_same_with_and_without_the_proxy(proxy, service):
    direct = everything(connect(service.address), service)
    assert direct["cancelled"] == (Code.CANCELLED, True)
    assert direct["deadline"] == (Code.DEADLINE_EXCEEDED, True)
    proxied = everything(connect(proxy(service.address, GRPC).address), service)
    assert [name for name in direct if proxied[name] != direct[name]] == []


def test_the_same_with_mutual_tls_on_both_sides(proxy, service, ca, tmp_path):
    def pem(name):
        return (tmp_path / name).read_bytes()

    secure = Service(
        grpc.ssl_server_credentials([(pem("server.key"), pem("server.pem"))], pem("ca.pem"), True)
    )
    run = proxy(
        f"https://{secure.address}",
        GRPC + "tls = { cert = 'server.pem', key = 'server.key', client_ca = 'ca.pem' }\n"
        "upstream_tls = { ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }",
    )
    credentials = grpc.ssl_channel_credentials(pem("ca.pem"), pem("client.key"), pem("client.pem"))
    proxied = everything(grpc.secure_channel(run.address, credentials, UNLIMITED), secure)
    direct = everything(connect(service.address), service)
    secure.server.stop(0)
    assert [name for name in direct if proxied[name] != direct[name]] == []


@pytest.mark.parametrize(
    ("fault", "code", "calls"),
    [
        ("kind = 'error'", Code.UNAVAILABLE, 0),
        ("kind = 'error'\ngrpc_code = 'Resource Exhausted'", Code.RESOURCE_EXHAUSTED, 0),
        ("kind = 'drop'", Code.UNAVAILABLE, 0),
        ("kind = 'drop_answer'", Code.UNAVAILABLE, 1),
        ("kind = 'truncate'\nafter_bytes = 50", Code.UNAVAILABLE, 1),
        ("kind = 'malformed'", Code.INTERNAL, 1),
    ],
)
def test_a_fault_fails_its_call_and_the_channel_lives_on(proxy, service, fault, code, calls):
    channel = connect(proxy(service.address, GRPC, [f"{fault}\ncount = 1\nmatch.path = '/t.T/Echo'"]).address)
    assert failure(lambda: method(channel, "Fail")(BytesValue())).code() == Code.NOT_FOUND
    assert (failure(lambda: echo(channel)).code(), len(service.calls)) == (code, calls)
    assert echo(channel, b"next") == b"next"


@pytest.mark.parametrize(
    "fault",
    [
        "kind = 'latency'\ndelay = '300ms'",
        "kind = 'throttle'\nbytes_per_second = 3000",
        "kind = 'slice'\nbytes = 100\ngap = '30ms'",
    ],
)
def test_a_slow_answer_is_whole(proxy, service, fault):
    channel = connect(proxy(service.address, GRPC, [fault]).address)
    began = time.monotonic()
    assert echo(channel) == b"x" * 1000
    assert time.monotonic() - began >= 0.29


def test_held_time_comes_off_the_deadline(proxy, service):
    channel = connect(
        proxy(service.address, GRPC, ["kind = 'latency'\ndelay = '1s'\ndirection = 'request'"]).address
    )
    echo(channel, timeout=3)
    assert service.calls[0][1] < 2.1
    assert (failure(lambda: echo(channel, timeout=0.3)).code(), len(service.calls)) == (
        Code.DEADLINE_EXCEEDED,
        1,
    )


def test_duplicate_calls_twice_and_answers_once(proxy, service):
    run = proxy(service.address, GRPC, ["kind = 'duplicate'"])
    assert echo(connect(run.address), b"once") == b"once"
    assert (run.finish()["measured"]["upstream"]["requests"], len(service.calls)) == (1, 2)


def test_restart_makes_the_channel_unavailable(proxy, service):
    channel = connect(proxy(service.address, GRPC + "allow_restart = true", ["kind = 'restart'"]).address)
    assert failure(lambda: echo(channel)).code() == Code.UNAVAILABLE


def test_a_retry_policy_heeds_pushback_and_repeats_a_call_whose_answer_was_lost(proxy, service):
    policy = {
        "maxAttempts": 3,
        "initialBackoff": "0.05s",
        "maxBackoff": "0.05s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    retries = ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]}))
    run = proxy(service.address, GRPC, ["kind = 'error'\nretry_after = '500ms'\ncount = 1"])
    began = time.monotonic()
    echo(connect(run.address, retries))
    assert service.calls[0][0] - began >= 0.5
    echo(connect(proxy(service.address, GRPC, ["kind = 'drop_answer'\ncount = 1"]).address, retries))
    assert len(service.calls) == 3


def test_our_load_calls_a_real_server(service, shell, tmp_path):
    (tmp_path / "message.bin").write_bytes(BytesValue(value=b"\xff").SerializeToString())
    for name, failures in [("Echo", 0), ("Fail", 20)]:
        flags = "--protocol grpc --message-file message.bin --rate 100 --duration 200ms --json".split()
        done = shell("brownout", "load", f"http://{service.address}/t.T/{name}", *flags)
        measured = json.loads(done.stdout)["result"]["measured"]["load"]
        assert (measured["requests"], measured["failures"]) == (20, failures)


def test_a_repeated_call_is_a_double_write_and_pushback_is_heard(proxy, service):
    lose = "kind = 'drop_answer'\ncount = 1\nmatch.path = '/t.T/Join'"
    push_back = "kind = 'error'\ncount = 1\nretry_after = '20s'\nmatch.path = '/t.T/Echo'"
    run = proxy(service.address, GRPC, [lose, push_back])
    channel, message = connect(run.address), BytesValue(value=b"a")
    echo, join = method(channel, "Echo"), method(channel, "Join")
    for call in (echo, join):
        with pytest.raises(grpc.RpcError):
            call(message)
        assert call(message) == message
    found = [(finding["kind"], finding["path"]) for finding in run.finish()["findings"]]
    assert found == [("double_write", "/t.T/Join"), ("ignored_retry_after", "/t.T/Echo")]
