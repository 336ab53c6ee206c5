ALTER TABLE accounts ADD COLUMN console_for_members BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE agents ADD COLUMN tokens BIGINT;

-- One-time sign-in links. Following one replaces its hash with that of the session that it opens.
CREATE TABLE link_sessions (
    hash TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
