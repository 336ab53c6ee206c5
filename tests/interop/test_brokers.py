"""Mosquitto and NATS through a `tcp` proxy, with their own Python clients."""

import asyncio
import queue
import time

import nats
import paho.mqtt.client as mqtt

from servers import PATIENCE, free_port, mosquitto, serving

# The restart comes once the first message has had ample time.
FAULTS = ["kind = 'latency'\ndelay = '100ms'", "kind = 'restart'\nat = '3s'\nttl = '500ms'"]
RESTARTS = "allow_restart = true"


def test_mosquitto(proxy, tmp_path):
    with mosquitto(tmp_path) as port:
        run, events = proxy(f"127.0.0.1:{port}", RESTARTS, FAULTS), queue.Queue()
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe("orders", qos=1)
        client.on_subscribe = lambda *_: events.put("subscribed")
        client.on_message = lambda _client, _data, message: events.put(message.payload)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", run.port)
        client.loop_start()
        for payload in (b"before", b"after"):
            assert events.get(timeout=PATIENCE) == "subscribed"
            sent = time.monotonic()
            client.publish("orders", payload, qos=1)
            assert events.get(timeout=PATIENCE) == payload and time.monotonic() - sent >= 0.1
        client.disconnect()
        client.loop_stop()
        assert all(fault["hits"] for fault in run.finish()["faults"])


def test_nats(proxy):
    async def talk(address):
        reconnected = asyncio.Event()

        async def on_reconnect():
            reconnected.set()

        client = await nats.connect(f"nats://{address}", reconnect_time_wait=0.1, reconnected_cb=on_reconnect)
        orders = await client.subscribe("orders")
        for payload in (b"before", b"after"):
            sent = time.monotonic()
            await client.publish("orders", payload)
            assert (await orders.next_msg(PATIENCE)).data == payload and time.monotonic() - sent >= 0.1
            await asyncio.wait_for(reconnected.wait(), PATIENCE)
        await client.close()

    port = free_port()
    with serving(["nats-server", "-a", "127.0.0.1", "-p", port], port):
        run = proxy(f"127.0.0.1:{port}", RESTARTS, FAULTS)
        asyncio.run(talk(run.address))
        assert all(fault["hits"] for fault in run.finish()["faults"])
