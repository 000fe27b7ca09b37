-- Ids are 16-byte UUIDs, and times are microseconds since 1970. Payloads are JSON, kept as bytes.

CREATE TABLE identity (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    instance TEXT NOT NULL,
    salt TEXT NOT NULL
);

CREATE TABLE runtimes (
    id BLOB PRIMARY KEY,
    record BLOB NOT NULL
);

-- A conversation outlives its runtime, so that its log stays readable.
CREATE TABLE conversations (
    id BLOB PRIMARY KEY,
    runtime_id BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    status TEXT NOT NULL,
    state BLOB NOT NULL
);
CREATE INDEX conversations_by_runtime ON conversations (runtime_id);
CREATE INDEX conversations_by_age ON conversations (created_at, id);
CREATE INDEX conversations_by_status ON conversations (status);

CREATE TABLE events (
    conversation_id BLOB NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    logged_at INTEGER NOT NULL,
    payload BLOB NOT NULL,
    PRIMARY KEY (conversation_id, seq)
);

-- `intent` is cleared when the outcome is stored. A conversation's outcome is its event `outcome_seq`.
CREATE TABLE actions (
    position INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    -- The conversation, or else the runtime.
    owner BLOB NOT NULL,
    fingerprint BLOB,
    accepted_at INTEGER NOT NULL,
    outcome_seq INTEGER,
    intent BLOB,
    outcome BLOB
);
CREATE INDEX actions_by_owner ON actions (owner);
CREATE INDEX actions_unfinished ON actions (position) WHERE intent IS NOT NULL;

-- Small records that are read by key or listed whole. One with an owner is deleted with that runtime or conversation.
CREATE TABLE documents (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    owner BLOB,
    body BLOB NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX documents_by_owner ON documents (owner, kind);
