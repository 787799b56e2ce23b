-- Version 1 of the schema, under its default names. Migrate applies it; so can
-- your own migration tool. It never changes: a later version is another file.

CREATE TABLE brace_dedup (
    id          text COLLATE "C" PRIMARY KEY, -- a hash of scope and key
    fingerprint text NOT NULL,                -- a hash of the request
    owner       text NOT NULL,                -- a random token
    lease_end   timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    result      bytea                         -- null until the work has finished
);

CREATE INDEX ON brace_dedup (expires_at);

CREATE TABLE brace_dedup_version (version integer PRIMARY KEY);

INSERT INTO brace_dedup_version VALUES (1);
