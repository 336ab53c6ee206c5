// A box office on Express. It has three bugs, which REPAIRED=1 mends.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const Redis = require("ioredis");
const { Pool } = require("pg");

const { PORT, DATABASE_URL, REDIS_URL, PAYMENTS_URL, CATALOG_URL } = process.env;
const REPAIRED = process.env.REPAIRED === "1";
const TIMEOUT = 1000;
const TABLES = `
  CREATE TABLE IF NOT EXISTS events (id uuid PRIMARY KEY, title text, seats int CHECK (seats >= 0));
  CREATE TABLE IF NOT EXISTS bookings
    (id uuid PRIMARY KEY, event uuid REFERENCES events, email text, charge text);
`;
const SEAT_PRICE = 3500;

const warn = (error) => console.warn(error.message);

const pool = new Pool({
  connectionString: DATABASE_URL,
  connectionTimeoutMillis: TIMEOUT,
  query_timeout: TIMEOUT,
  // The server ends a transaction that we gave up on, so that its locks do not block the next attempt.
  idle_in_transaction_session_timeout: 2 * TIMEOUT,
});
// Bug (crash): with no listener for 'error', a connection that breaks ends the process.
if (REPAIRED) {
  // The pool reports for idle connections, and a connection that is checked out reports for itself.
  pool.on("error", warn);
  pool.on("connect", (client) => client.on("error", warn));
}

const redis = new Redis(REDIS_URL, {
  connectTimeout: TIMEOUT,
  socketTimeout: TIMEOUT,
  retryStrategy: () => 100,
  // By default ioredis sends a command again after each reconnection, on top of our own retries.
  maxRetriesPerRequest: 0,
});
redis.on("error", warn);

// Makes up to three attempts.
async function retry(call, pauses, worthRetrying = () => true) {
  for (const pause of pauses) {
    try {
      return await call();
    } catch (error) {
      if (!worthRetrying(error)) throw error;
      await sleep(pause);
    }
  }
  return call();
}

// With no answer, the work may or may not have been done. PostgreSQL's FATAL only says that it is closing.
const unanswered = (error) => !(error.status || error.severity === "ERROR" || error.name === "ReplyError");
// The last attempt comes after a quick restart is over.
const untilAnswered = (call) => retry(call, [250, 1250], unanswered);
const query = (text, values) => untilAnswered(() => pool.query(text, values));

// Null if the work fails, for what a request can do without.
const optional = (promise) => promise.catch((error) => warn(error) ?? null);

async function fetchJson(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT) });
  const body = await response.text();
  if (!response.ok) throw Object.assign(new Error(`${url}: ${response.status}`), { status: response.status });
  return JSON.parse(body);
}

function payments(path, body, key) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  return untilAnswered(() => fetchJson(PAYMENTS_URL + path, request));
}

const catalog = (path) => retry(() => fetchJson(CATALOG_URL + path), [50, 100]);

function loadVenue(event) {
  // The catalog's client already retries, so once is enough.
  if (REPAIRED) return catalog(`/venues/${event}`);
  // Bug (retry_storm): three attempts here, times three in the client, make nine.
  return retry(() => catalog(`/venues/${event}`), [50, 100]);
}

// Safe to repeat: the booking's id shows whether an earlier attempt has committed.
async function saveBooking(id, event, email, charge) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    const insert = "INSERT INTO bookings VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    const { rowCount } = await client.query(insert, [id, event, email, charge]);
    if (rowCount) await client.query("UPDATE events SET seats = seats - 1 WHERE id = $1", [event]);
    await client.query(rowCount ? "COMMIT" : "ROLLBACK");
    client.release();
  } catch (error) {
    // This closes the connection, which rolls back even when it no longer answers.
    client.release(error);
    throw error;
  }
}

const app = express();
app.use(express.json());

app.get("/health", (request, response) => response.json({ status: "ok" }));

app.post("/events", async (request, response) => {
  const id = randomUUID();
  const { title, seats } = request.body;
  await query("INSERT INTO events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", [id, title, seats]);
  response.status(201).json({ id });
});

// Each panel of the page is left out if it cannot be loaded.
app.get("/events/:id", async (request, response) => {
  const { id } = request.params;
  const [events, waiting, venue] = await Promise.all([
    optional(query("SELECT title, seats FROM events WHERE id = $1", [id])),
    optional(REPAIRED ? redis.zcard(`waitlist:${id}`) : redis.llen(`waitlist:${id}`)),
    optional(loadVenue(id)),
  ]);
  response.json({ event: events?.rows[0] ?? null, waiting, venue });
});

app.post("/events/:id/bookings", async (request, response) => {
  const id = randomUUID();
  let charge;
  try {
    charge = await payments("/v1/charges", { amount: SEAT_PRICE, reference: id }, `charge-${id}`);
    await untilAnswered(() => saveBooking(id, request.params.id, request.body.email, charge.id));
  } catch (error) {
    // A charge that got no answer may have been made all the same.
    if (charge || unanswered(error)) {
      await payments("/v1/refunds", charge ? { charge: charge.id } : { reference: id }, `refund-${id}`);
    }
    throw error;
  }
  response.status(201).json({ id });
});

app.post("/events/:id/waitlist", async (request, response) => {
  const key = `waitlist:${request.params.id}`;
  const { email } = request.body;
  if (REPAIRED) {
    // A sorted set holds each person once, however often they are added.
    const now = Date.now();
    await untilAnswered(() => redis.zadd(key, "NX", now, email));
  } else {
    // Bug (double_write): the retry after a lost answer puts the person in the list twice.
    await untilAnswered(() => redis.rpush(key, email));
  }
  response.status(201).json({ email });
});

app.use((error, request, response, next) => {
  // Express answers for a bad request itself.
  if (error.expose) return next(error);
  warn(error);
  response.status(503).json({ error: "please try again later" });
});

Promise.all([pool.query(TABLES), redis.ping()]).then(() =>
  app.listen(PORT, "127.0.0.1", (error) => {
    if (error) throw error;
  }),
);
