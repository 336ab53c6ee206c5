"""A loyalty scheme on Flask. It queues each purchase in RabbitMQ, and its worker awards the points."""

import json
import os
from uuid import uuid4

import waitress
from flask import Flask, request

from clients import FAILURES, QUEUE, broker, database, publish

app = Flask(__name__)
with database() as db:
    db.execute("CREATE TABLE IF NOT EXISTS balances (customer uuid PRIMARY KEY, points int NOT NULL)")
    db.execute("CREATE TABLE IF NOT EXISTS handled (purchase uuid PRIMARY KEY)")
with broker() as connection:
    connection.channel().queue_declare(QUEUE, durable=True)


def unavailable(error):
    app.logger.error("%s %s failed: %r", request.method, request.path, error)
    return {"error": "please try again later"}, 503


for failure in FAILURES:
    app.register_error_handler(failure, unavailable)


@app.get("/health")
def health():
    return {"status": "ok"}


@app.post("/purchases")
def record_purchase():
    purchase = {"id": str(uuid4()), "customer": request.json["customer"], "total": request.json["total"]}
    publish(json.dumps(purchase))
    return {"id": purchase["id"]}, 202


@app.get("/customers/<uuid:id>")
def balance(id):
    with database() as db:
        row = db.execute("SELECT points FROM balances WHERE customer = %s", [id]).fetchone()
    return {"points": row[0] if row else 0}


if __name__ == "__main__":
    waitress.serve(app, host="127.0.0.1", port=int(os.environ["PORT"]))
