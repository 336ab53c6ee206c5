"""The connections that the service and its worker share."""

import contextlib
import os
import socket
import threading

import pika
import psycopg

QUEUE = os.environ["QUEUE"]
FAILURES = (pika.exceptions.AMQPError, psycopg.Error)
TIMEOUT = 2


@contextlib.contextmanager
def deadline(descriptor):
    """Neither pika nor psycopg has a read timeout, so this shuts their socket down."""
    with socket.socket(fileno=os.dup(descriptor)) as duplicate:
        timer = threading.Timer(TIMEOUT, duplicate.shutdown, [socket.SHUT_RDWR])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def broker():
    return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))


def publish(body):
    with broker() as connection, deadline(connection._impl._transport._sock.fileno()):
        channel = connection.channel()
        channel.confirm_delivery()
        properties = pika.BasicProperties(content_type="application/json", delivery_mode=2)
        channel.basic_publish("", QUEUE, body, properties)


@contextlib.contextmanager
def database():
    """One transaction."""
    db = psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=TIMEOUT)
    with deadline(db.fileno()), db:
        yield db
