-- A run on several agents is one run for each, and one more that they are all part of.
ALTER TABLE runs ADD COLUMN part_of TEXT;
ALTER TABLE open_runs ADD COLUMN part_of TEXT;
CREATE INDEX runs_by_whole ON runs (part_of) WHERE part_of IS NOT NULL;

CREATE TABLE fleets (
    run TEXT PRIMARY KEY REFERENCES open_runs ON DELETE CASCADE,
    -- A part has ended since the whole was last looked at.
    has_news BOOLEAN NOT NULL DEFAULT FALSE,
    state TEXT NOT NULL
);
