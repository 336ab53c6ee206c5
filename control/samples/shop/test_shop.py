import threading
import unittest
from http.server import ThreadingHTTPServer

from shop import ship
from standins.warehouse import Warehouse


class Shipping(unittest.TestCase):
    def setUp(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Warehouse)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.warehouse = f"http://127.0.0.1:{server.server_port}"

    def test_an_order_is_shipped(self):
        self.assertTrue(ship(self.warehouse, b'{"item": 7}'))

    def test_what_the_warehouse_rejects_is_not_shipped(self):
        self.assertFalse(ship(self.warehouse, b"seven"))
