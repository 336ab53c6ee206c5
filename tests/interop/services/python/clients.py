"""The shop's connections to PostgreSQL, Redis, payments and the catalog."""

import os
import time

import psycopg
import redis
import requests
import sqlalchemy

TIMEOUT = 1
# Three attempts in all, of which the last comes after a quick restart is over.
PAUSES = (0.25, 1.25)
FAILURES = (sqlalchemy.exc.SQLAlchemyError, redis.RedisError, requests.RequestException)


class Connection(psycopg.Connection):
    """psycopg has no read timeout, and `statement_timeout` cannot end a wait on a silent network."""

    def wait(self, *args, **options):
        try:
            return super().wait(*args, **options | {"timeout": TIMEOUT})
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError("the database did not answer in time") from None


def connect():
    # The server ends a transaction that we gave up on, so that its locks do not block the next attempt.
    options = "-c idle_in_transaction_session_timeout=2s"
    return Connection.connect(os.environ["DATABASE_URL"], connect_timeout=2, options=options)


engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=connect, pool_timeout=TIMEOUT)
store = redis.from_url(
    os.environ["REDIS_URL"], decode_responses=True, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT
)


def unanswered(error):
    """Whether the call got no answer, so that its work may or may not have been done."""
    if isinstance(error, sqlalchemy.exc.DBAPIError):
        return error.connection_invalidated or error.orig.sqlstate is None
    if isinstance(error, redis.RedisError):
        return isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return isinstance(error, requests.RequestException) and not isinstance(error, requests.HTTPError)


def retry(call, *args):
    for pause in PAUSES:
        try:
            return call(*args)
        except FAILURES as error:
            if not unanswered(error):
                raise
            time.sleep(pause)
    return call(*args)


def sql(statement, **values):
    return sqlalchemy.text(statement).bindparams(**values)


def select(statement, **values):
    with engine.connect() as db:
        return [dict(row) for row in db.execute(sql(statement, **values)).mappings()]


def transaction(first, *rest):
    """Safe to repeat: `first` must change no row if an earlier attempt has committed."""
    with engine.connect() as db:
        if db.execute(first).rowcount:
            for statement in rest:
                db.execute(statement)
            db.commit()


def read(statement, **values):
    return retry(lambda: select(statement, **values))


def write(*statements):
    retry(transaction, *statements)


def payments(path, body, key):
    def post():
        headers = {"Idempotency-Key": key} if key else {}
        url = os.environ["PAYMENTS_URL"] + path
        response = requests.post(url, json=body, headers=headers, timeout=TIMEOUT)
        response.raise_for_status()
        return response.json()

    return retry(post)


def catalog(path, **params):
    response = requests.get(os.environ["CATALOG_URL"] + path, params=params, timeout=TIMEOUT)
    response.raise_for_status()
    return response.json()
