"""The shop's own tests: `pytest journey.py`.

They call the shop at PORT. With IN_PROCESS=1 they run the shop and its worker in this process.
REPEAT=10 runs each test ten times.
"""

import os
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

IN_PROCESS = os.environ.get("IN_PROCESS") == "1"
if IN_PROCESS:
    import worker
    from app import app

    threading.Thread(target=worker.run, daemon=True).start()


@pytest.fixture(autouse=True, params=range(int(os.environ.get("REPEAT", 1))))
def repeat():
    pass


def call(method, path, status, **body):
    if IN_PROCESS:
        response = app.test_client().open(path, method=method, json=body or None)
    else:
        url = f"http://127.0.0.1:{os.environ['PORT']}{path}"
        response = requests.request(method, url, json=body or None, timeout=30)
    assert response.status_code == status, f"{method} {path}: {response.text}"
    if status != 204:
        return response.json if IN_PROCESS else response.json()


def sign_up():
    email = f"{secrets.token_hex(6)}@example.com"
    return call("POST", "/customers", 201, email=email, street="1 Harbour Road")["id"]


def buy(customer, product, units):
    call("PUT", f"/carts/{customer}/{product}", 204, units=units)
    return call("POST", "/orders", 201, customer=customer)


def account(customer):
    return call("GET", f"/customers/{customer}", 200)


@pytest.fixture
def customer():
    return sign_up()


@pytest.fixture
def product():
    return call("POST", "/products", 201, name=f"mug-{secrets.token_hex(6)}", price=1200, units=20)["id"]


def test_a_product_page_is_the_same_from_the_cache(product):
    page = call("GET", f"/products/{product}", 200)
    assert page["details"]["sku"] == product
    assert page["offers"][0]["price"] == 1200
    assert call("GET", f"/products/{product}", 200) == page


def test_a_review_earns_points(customer, product):
    call("POST", f"/products/{product}/reviews", 201, customer=customer, stars=4)
    assert account(customer)["points"] == [{"amount": 50}]


def test_an_order_empties_the_cart_and_can_be_refunded(customer, product):
    order = buy(customer, product, 2)
    call("POST", f"/orders/{order['id']}/refund", 201)
    page = account(customer)
    assert page["cart"] == {}
    assert page["orders"] == [{"id": order["id"], "total": 2400, "status": "refunded"}]


def test_the_worker_writes_an_invoice(customer, product):
    order = buy(customer, product, 1)
    call("POST", f"/orders/{order['id']}/invoice", 202)
    for pause in (0.1, 0.4, 1, 1.5):
        time.sleep(pause)
        if invoices := account(customer)["invoices"]:
            break
    assert invoices == [{"order_id": order["id"], "total": 1200}]


def test_several_customers_buy_at_once(product):
    with ThreadPoolExecutor(3) as pool:
        orders = list(pool.map(lambda units: buy(sign_up(), product, units), [1, 2, 3]))
    assert [order["total"] for order in orders] == [1200, 2400, 3600]
    assert call("GET", f"/products/{product}", 200)["offers"][0]["units"] == 14
