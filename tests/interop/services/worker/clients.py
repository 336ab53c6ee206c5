"""The connections that the service and its worker share."""

import os

import pika
import psycopg

QUEUE = os.environ["QUEUE"]
FAILURES = (pika.exceptions.AMQPError, psycopg.Error)


def broker():
    return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))


def database():
    return psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=2)
