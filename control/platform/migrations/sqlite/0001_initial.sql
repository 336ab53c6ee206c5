-- Times are milliseconds since 1970. A `body` is JSON, as the API gives it.

CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    plan TEXT NOT NULL,
    concurrent_runs BIGINT NOT NULL,
    budget_capacity BIGINT NOT NULL,
    budget_refill_ms BIGINT NOT NULL,
    refilled_at BIGINT NOT NULL,
    -- These three are the sums of the ledger's columns.
    tokens BIGINT NOT NULL DEFAULT 0,
    held BIGINT NOT NULL DEFAULT 0,
    units BIGINT NOT NULL DEFAULT 0,
    units_month BIGINT NOT NULL DEFAULT 0,
    hold_by TEXT,
    -- Each account numbers its own rows, so that a cursor says nothing of another's.
    last_number BIGINT NOT NULL DEFAULT 0,
    last_event BIGINT NOT NULL DEFAULT 0,
    published_event BIGINT NOT NULL DEFAULT 0,
    executor_turn BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    at BIGINT NOT NULL,
    entry TEXT NOT NULL,
    run TEXT,
    part BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    held BIGINT NOT NULL,
    units BIGINT NOT NULL,
    UNIQUE (run, entry, part)
);
CREATE INDEX ledger_by_account ON ledger (account, id);
CREATE TRIGGER ledger_is_never_changed BEFORE UPDATE ON ledger
BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER ledger_goes_only_with_its_account BEFORE DELETE ON ledger
WHEN EXISTS (SELECT 1 FROM accounts WHERE name = OLD.account)
BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TABLE people (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    password_hash TEXT NOT NULL,
    PRIMARY KEY (account, name)
);

CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    person TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    FOREIGN KEY (account, person) REFERENCES people ON DELETE CASCADE
);

CREATE TABLE tokens (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    name TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    can_run BOOLEAN NOT NULL,
    can_read BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (account, name)
);

CREATE TABLE agents (
    id TEXT PRIMARY KEY,
    -- NULL for the platform's own executor.
    account TEXT REFERENCES accounts ON DELETE CASCADE,
    name TEXT NOT NULL,
    token_hash TEXT UNIQUE,
    -- It serves only the command that started it.
    is_private BOOLEAN NOT NULL DEFAULT FALSE,
    announcement TEXT,
    max_jobs BIGINT NOT NULL DEFAULT 0,
    -- Set while it is connected.
    process TEXT,
    link TEXT,
    -- When it last came or went.
    changed_at BIGINT NOT NULL
);
CREATE INDEX agents_by_account ON agents (account);

CREATE TABLE scenarios (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    id TEXT NOT NULL,
    version TEXT NOT NULL,
    number BIGINT NOT NULL,
    stored_at BIGINT NOT NULL,
    -- It was stored on purpose, and not only run.
    is_kept BOOLEAN NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (account, id, version)
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    number BIGINT NOT NULL,
    agent_id TEXT NOT NULL,
    status TEXT NOT NULL,
    kind TEXT NOT NULL,
    environment TEXT NOT NULL,
    agent TEXT NOT NULL,
    scenario TEXT NOT NULL,
    change TEXT,
    created_at BIGINT NOT NULL,
    finished_at BIGINT,
    body TEXT NOT NULL
);
-- Every filter is in the index, so a search that finds nothing never reads a body.
CREATE INDEX runs_listed ON runs (account, number, status, kind, environment, agent, scenario, change, created_at);
CREATE INDEX runs_by_creation ON runs (account, created_at);
CREATE INDEX runs_by_end ON runs (finished_at);

CREATE TABLE idempotency_keys (
    account TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    run TEXT NOT NULL UNIQUE REFERENCES runs ON DELETE CASCADE,
    PRIMARY KEY (account, key_hash)
);

-- The runs that are queued or running.
CREATE TABLE open_runs (
    run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    account TEXT NOT NULL,
    number BIGINT NOT NULL,
    agent_id TEXT NOT NULL,
    scenario TEXT NOT NULL,
    version TEXT NOT NULL,
    is_exclusive BOOLEAN NOT NULL,
    takes_faults BOOLEAN NOT NULL,
    with_command BOOLEAN NOT NULL,
    awaits_person BOOLEAN NOT NULL,
    is_running BOOLEAN NOT NULL DEFAULT FALSE,
    lapses_at BIGINT,
    command_seen_at BIGINT,
    tallies TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX open_runs_by_agent ON open_runs (agent_id, is_running);
CREATE INDEX open_runs_by_account ON open_runs (account, is_running);

-- Messages for an agent, whose link another process may hold.
CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    at BIGINT NOT NULL,
    -- NULL once it is sent.
    message TEXT,
    is_answered BOOLEAN NOT NULL DEFAULT FALSE,
    is_live BOOLEAN NOT NULL DEFAULT FALSE,
    refusal TEXT
);
CREATE INDEX orders_by_run ON orders (run);

CREATE TABLE frames (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    id BIGINT NOT NULL,
    at BIGINT NOT NULL,
    event TEXT NOT NULL,
    -- NULL for `finished`, which is made from the run.
    body TEXT,
    PRIMARY KEY (run, id)
);
CREATE INDEX seconds_by_age ON frames (at) WHERE event = 'load';

-- A load's latencies, as lines of an HdrHistogram log.
CREATE TABLE histograms (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    to_ms BIGINT NOT NULL,
    at BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (run, to_ms)
);
CREATE INDEX histograms_by_age ON histograms (at);

CREATE TABLE findings (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    id TEXT NOT NULL,
    number BIGINT NOT NULL,
    kind TEXT NOT NULL,
    closed_at BIGINT,
    body TEXT NOT NULL,
    PRIMARY KEY (account, id)
);
CREATE INDEX findings_listed ON findings (account, number);

CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    number BIGINT NOT NULL,
    scenario TEXT NOT NULL,
    version TEXT NOT NULL,
    next_at BIGINT,
    body TEXT NOT NULL
);
CREATE INDEX schedules_by_due ON schedules (next_at);

CREATE TABLE audit (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL,
    action TEXT NOT NULL,
    run TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (account, number)
);
CREATE INDEX audit_by_run ON audit (run, action);
CREATE INDEX audit_by_age ON audit (at);

CREATE TABLE events (
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    number BIGINT NOT NULL,
    id TEXT NOT NULL,
    at BIGINT NOT NULL,
    type TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (account, number)
);
CREATE INDEX events_by_age ON events (at);

CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    is_disabled BOOLEAN NOT NULL DEFAULT FALSE,
    trouble TEXT
);

CREATE TABLE deliveries (
    webhook TEXT NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    account TEXT NOT NULL,
    event BIGINT NOT NULL,
    attempts BIGINT NOT NULL DEFAULT 0,
    next_at BIGINT NOT NULL,
    PRIMARY KEY (webhook, event),
    FOREIGN KEY (account, event) REFERENCES events ON DELETE CASCADE
);
CREATE INDEX deliveries_by_due ON deliveries (next_at);
CREATE INDEX deliveries_by_event ON deliveries (account, event);
