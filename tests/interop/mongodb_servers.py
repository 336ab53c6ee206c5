"""A MongoDB replica set of two members, which asks for passwords and offers TLS."""

import contextlib
import secrets
import signal
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pymongo
import pytest
import trustme

from servers import CONDA_SERVERS, eventually, free_port, serving

LOGIN = "shop:secret"


@dataclass
class ReplicaSet:
    # The first is the primary's.
    ports: list[int]
    ca: Path

    @property
    def seed(self):
        """The secondary, so that a client has to find the primary through the proxy."""
        return f"127.0.0.1:{self.ports[1]}"

    def connect(self, address=None, **options):
        return pymongo.MongoClient(f"mongodb://{LOGIN}@{address or self.seed}", **options)


@contextlib.contextmanager
def replica_set(*flags, has_passwords=True):
    ports = [free_port(), free_port()]
    with contextlib.ExitStack() as stack:
        folder, authority = Path(stack.enter_context(tempfile.TemporaryDirectory())), trustme.CA()
        ca, identity, key = folder / "ca.pem", folder / "server.pem", folder / "key"
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
        key.write_text(secrets.token_hex(16))
        key.chmod(0o600)
        flags = [*flags, "--replSet", "shop", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        flags += ["--tlsMode", "allowTLS", "--tlsCertificateKeyFile", identity, "--tlsCAFile", ca]
        flags += ["--tlsAllowConnectionsWithoutCertificates", *(["--keyFile", key] if has_passwords else [])]
        for port in ports:
            (folder / str(port)).mkdir()
            words = [Path(CONDA_SERVERS, "mongod"), "--port", port, "--dbpath", folder / str(port), *flags]
            stack.enter_context(serving(words, port, stop_signal=signal.SIGKILL))
        with pymongo.MongoClient("127.0.0.1", ports[0], directConnection=True) as first:
            # With the only vote, the first member is elected at once.
            members = [{"_id": 0, "host": f"127.0.0.1:{ports[0]}"}]
            members += [{"_id": 1, "host": f"127.0.0.1:{ports[1]}", "priority": 0, "votes": 0}]
            first.admin.command("replSetInitiate", {"_id": "shop", "members": members})
            eventually(lambda: first.admin.command("hello")["isWritablePrimary"])
            user, password = LOGIN.split(":")
            first.admin.command("createUser", user, pwd=password, roles=["root"], writeConcern={"w": 2})
        with pymongo.MongoClient("127.0.0.1", ports[1], directConnection=True) as second:
            eventually(lambda: second.admin.command("hello")["secondary"])
        yield ReplicaSet(ports, ca)


@pytest.fixture(scope="session")
def mongodb():
    with replica_set() as members:
        yield members


@pytest.fixture
def shop(mongodb):
    """An empty `orders` collection, reached around the proxy."""
    with mongodb.connect() as direct:
        direct.admin.command("killAllSessions", [])
        direct.drop_database("shop")
        direct.shop.create_collection("orders")
        yield direct.shop
