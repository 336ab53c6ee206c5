// The box office's own tests: `node --test journey.js`. They call it at PORT.
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { test } = require("node:test");

const fresh = () => randomBytes(6).toString("hex");

async function call(method, path, status, body) {
  const response = await fetch(`http://127.0.0.1:${process.env.PORT}${path}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  const text = await response.text();
  assert.equal(response.status, status, `${method} ${path}: ${text}`);
  return JSON.parse(text);
}

async function announce(seats) {
  const { id } = await call("POST", "/events", 201, { title: `concert-${fresh()}`, seats });
  return `/events/${id}`;
}

test("an event's page shows its venue", async () => {
  const page = await call("GET", await announce(10), 200);
  assert.equal(page.venue.address, "1 Harbour Road");
});

test("a booking takes a seat", async () => {
  const event = await announce(10);
  await call("POST", `${event}/bookings`, 201, { email: `${fresh()}@example.com` });
  assert.equal((await call("GET", event, 200)).event.seats, 9);
});

test("people wait for an event that is sold out", async () => {
  const event = await announce(0);
  await call("POST", `${event}/waitlist`, 201, { email: `${fresh()}@example.com` });
  await call("POST", `${event}/waitlist`, 201, { email: `${fresh()}@example.com` });
  assert.equal((await call("GET", event, 200)).waiting, 2);
});
