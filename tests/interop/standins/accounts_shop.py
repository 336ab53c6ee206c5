"""A Flask shop with sign-in, a session cookie, a CSRF token and orders. Run it with a port."""

import logging
import secrets
import sys

import waitress
from flask import Flask, abort, request, session, url_for

app = Flask(__name__)
app.secret_key = secrets.token_hex()
orders: list[dict[str, str]] = []


@app.post("/login")
def sign_in() -> dict[str, str]:
    if request.json["password"] != f'pä;ss,"{request.json["email"]}"':
        abort(401)
    session.update(email=request.json["email"], csrf=secrets.token_urlsafe())
    return {"csrf": session["csrf"]}


@app.post("/orders")
def order() -> tuple[dict[str, str], int, dict[str, str]]:
    if request.headers["x-csrf-token"] != session["csrf"]:
        abort(403)
    placed = {"id": secrets.token_hex(), "owner": session["email"]}
    orders.append(placed)
    return placed, 201, {"location": url_for("read_back", order_id=placed["id"], _external=True)}


@app.get("/orders/<order_id>")
def read_back(order_id: str) -> dict[str, str]:
    own = (placed for placed in reversed(orders) if placed["owner"] == session["email"])
    return next((placed for placed in own if placed["id"] == order_id), None) or abort(404)


@app.get("/owners")
def owners() -> list[str]:
    return sorted(placed["owner"] for placed in orders)


logging.getLogger("waitress.queue").setLevel(logging.ERROR)
waitress.serve(app, host="127.0.0.1", port=int(sys.argv[1]), connection_limit=1000)
