"""A shop on Flask. It has four bugs, which REPAIRED=1 mends."""

import json
import os
from contextlib import ExitStack
from uuid import uuid4

import waitress
from flask import Flask, abort, request

from clients import FAILURES, catalog, engine, payments, read, retry, sql, store, unanswered, write

REPAIRED = os.environ.get("REPAIRED") == "1"
HOUR = 3600
TABLES = """
CREATE TABLE IF NOT EXISTS customers (id uuid PRIMARY KEY, email text NOT NULL);
CREATE TABLE IF NOT EXISTS addresses (customer uuid PRIMARY KEY REFERENCES customers, street text NOT NULL);
CREATE TABLE IF NOT EXISTS products (id uuid PRIMARY KEY, name text NOT NULL, price int NOT NULL);
CREATE TABLE IF NOT EXISTS stock (product uuid PRIMARY KEY REFERENCES products, units int CHECK (units >= 0));
CREATE TABLE IF NOT EXISTS orders (id uuid PRIMARY KEY, customer uuid, total int, charge text, status text);
CREATE TABLE IF NOT EXISTS order_lines (order_id uuid REFERENCES orders, product uuid, units int, price int);
CREATE TABLE IF NOT EXISTS invoices (order_id uuid PRIMARY KEY REFERENCES orders, customer uuid, total int);
CREATE TABLE IF NOT EXISTS reviews (id uuid PRIMARY KEY, product uuid, customer uuid, stars int);
CREATE TABLE IF NOT EXISTS points (review uuid PRIMARY KEY, customer uuid, amount int);
"""
# The marker makes a second attempt harmless, where a bare LPUSH would queue the job again.
ENQUEUE = """
if not redis.call('SET', KEYS[1], 1, 'NX', 'EX', 3600) then return 0 end
redis.call('LPUSH', KEYS[2], ARGV[1])
return 1
"""

app = Flask(__name__)
with engine.begin() as db:
    db.exec_driver_sql(TABLES)


def unavailable(error):
    app.logger.error("%s %s failed: %s", request.method, request.path, error)
    return {"error": "please try again later"}, 503


for failure in FAILURES:
    app.register_error_handler(failure, unavailable)


def optional(call, *args, **options):
    """None if the call fails, for what a request can do without."""
    try:
        return call(*args, **options)
    except FAILURES as error:
        app.logger.warning("%s %s goes on without: %s", request.method, request.path, error)
        return None


@app.get("/health")
def health():
    return {"status": "ok"}


@app.post("/customers")
def sign_up():
    id = uuid4()
    customer = sql(
        "INSERT INTO customers VALUES (:id, :email) ON CONFLICT DO NOTHING",
        id=id,
        email=request.json["email"],
    )
    address = sql(
        "INSERT INTO addresses VALUES (:id, :street) ON CONFLICT DO NOTHING",
        id=id,
        street=request.json["street"],
    )
    if REPAIRED:
        # One transaction stores both rows or neither.
        write(customer, address)
    else:
        # Bug (partial_write): if the address fails, the customer stays behind without one.
        write(customer)
        write(address)
    return {"id": id}, 201


@app.get("/customers/<uuid:id>")
def account_page(id):
    """Each panel of a page is left out if it cannot be loaded."""
    return {
        "orders": optional(read, "SELECT id, total, status FROM orders WHERE customer = :id", id=id),
        "invoices": optional(read, "SELECT order_id, total FROM invoices WHERE customer = :id", id=id),
        "points": optional(read, "SELECT amount FROM points WHERE customer = :id", id=id),
        "cart": optional(store.hgetall, f"cart:{id}"),
        "recommended": optional(catalog, "/recommendations", customer=id),
    }


@app.post("/products")
def add_product():
    id, form = uuid4(), request.json
    write(
        sql(
            "INSERT INTO products VALUES (:id, :name, :price) ON CONFLICT DO NOTHING",
            id=id,
            name=form["name"],
            price=form["price"],
        ),
        sql("INSERT INTO stock VALUES (:id, :units)", id=id, units=form["units"]),
    )
    return {"id": id}, 201


def cache(command, *args, **options):
    if REPAIRED:
        # A cache that fails counts as a miss.
        return optional(command, *args, **options)
    # Bug (hard_dependency): a cache that fails takes the page with it.
    return command(*args, **options)


@app.get("/products/<uuid:id>")
def product_page(id):
    if cached := cache(store.get, f"details:{id}"):
        details = json.loads(cached)
    elif details := optional(catalog, f"/products/{id}"):
        cache(store.set, f"details:{id}", json.dumps(details), ex=HOUR)
    offers = "SELECT name, price, units FROM products JOIN stock ON product = id WHERE id = :id"
    return {
        "details": details,
        "offers": optional(read, offers, id=id),
        "reviews": optional(read, "SELECT stars FROM reviews WHERE product = :id", id=id),
    }


@app.post("/products/<uuid:product>/reviews")
def add_review(product):
    id, customer = uuid4(), request.json["customer"]
    review = sql(
        "INSERT INTO reviews VALUES (:id, :product, CAST(:customer AS uuid), :stars) ON CONFLICT DO NOTHING",
        id=id,
        product=product,
        customer=customer,
        stars=request.json["stars"],
    )
    reward = sql(
        "INSERT INTO points VALUES (:id, CAST(:customer AS uuid), 50) ON CONFLICT DO NOTHING",
        id=id,
        customer=customer,
    )
    if REPAIRED:
        # The points are stored with the review, or the request fails.
        write(review, reward)
    else:
        # Bug (lost_write): the error is only logged, and the customer is told of points that they never get.
        write(review)
        try:
            write(reward)
        except FAILURES as error:
            app.logger.warning("could not award points: %s", error)
    return {"id": id, "points": 50}, 201


def save_cart(customer, lines):
    key = f"cart:{customer}"
    retry(lambda: store.pipeline().hset(key, mapping=lines).expire(key, 24 * HOUR).execute())


@app.put("/carts/<uuid:customer>/<uuid:product>")
def put_in_cart(customer, product):
    save_cart(customer, {str(product): request.json["units"]})
    return "", 204


def charge(order, amount):
    if REPAIRED:
        # With a key, payments answers a retry with the first charge.
        key = f"charge-{order}"
    else:
        # Bug (double_write): with no key, the retry after a lost answer charges the card again.
        key = None
    try:
        return payments("/v1/charges", {"amount": amount, "reference": str(order)}, key)["id"]
    except FAILURES as error:
        if unanswered(error):
            # The card may have been charged all the same.
            optional(payments, "/v1/refunds", {"reference": str(order)}, f"refund-{order}")
        raise


def refund(order, charge_id):
    return payments("/v1/refunds", {"charge": charge_id}, f"refund-{order}")


def save_order(id, customer, total, charge_id, lines):
    statements = [
        sql(
            "INSERT INTO orders VALUES (:id, CAST(:customer AS uuid), :total, :charge, 'paid')"
            " ON CONFLICT DO NOTHING",
            id=id,
            customer=customer,
            total=total,
            charge=charge_id,
        )
    ]
    for product, units, price in lines:
        line = {"product": product, "units": units}
        statements += [
            sql("INSERT INTO order_lines VALUES (:id, :product, :units, :price)", id=id, price=price, **line),
            sql("UPDATE stock SET units = units - :units WHERE product = :product", **line),
        ]
    write(*statements)


@app.post("/orders")
def check_out():
    id, customer = uuid4(), request.json["customer"]
    cart = retry(store.hgetall, f"cart:{customer}") or abort(409, "the cart is empty")
    products = read(
        "SELECT id, price FROM products WHERE id = ANY(CAST(:ids AS uuid[])) ORDER BY id", ids=list(cart)
    )
    lines = [(product["id"], int(cart[str(product["id"])]), product["price"]) for product in products]
    total = sum(units * price for _, units, price in lines)
    # No transaction spans the three systems, so a step that fails undoes those before it.
    with ExitStack() as undo:
        undo.callback(save_cart, customer, cart)
        retry(store.delete, f"cart:{customer}")
        charge_id = charge(id, total)
        undo.callback(refund, id, charge_id)
        save_order(id, customer, total, charge_id, lines)
        undo.pop_all()
    return {"id": id, "total": total, "delivery": optional(catalog, "/delivery")}, 201


@app.post("/orders/<uuid:id>/refund")
def refund_order(id):
    def move(old, new):
        write(
            sql("UPDATE orders SET status = :new WHERE id = :id AND status = :old", id=id, old=old, new=new)
        )

    [order] = read("SELECT charge FROM orders WHERE id = :id AND status = 'paid'", id=id) or abort(404)
    move("paid", "refunded")
    try:
        return {"refund": refund(id, order["charge"])["id"]}, 201
    except FAILURES:
        # The customer can then ask again, and the refund's key keeps that safe.
        move("refunded", "paid")
        raise


@app.post("/orders/<uuid:id>/invoice")
def request_invoice(id):
    retry(store.eval, ENQUEUE, 2, f"queued:{id}", "invoices:waiting", str(id))
    return {"status": "queued"}, 202


if __name__ == "__main__":
    waitress.serve(app, host="127.0.0.1", port=int(os.environ["PORT"]), threads=8)
