-- Format 2. Names that end in _us are the records' own time, and those in _s the wall clock's, both since 1970.

CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    level INTEGER NOT NULL,
    weight REAL NOT NULL, -- orders findings of one level
    source TEXT,
    target TEXT,
    port INTEGER,
    local_host TEXT,
    direction TEXT,
    campaign_key TEXT NOT NULL,
    campaign TEXT,
    first_us INTEGER,
    last_us INTEGER,
    flows INTEGER NOT NULL,
    summary TEXT NOT NULL,
    verdict TEXT, -- confirmed or dismissed
    comment TEXT, -- the latest
    suppressed INTEGER NOT NULL DEFAULT 0,
    superseded_by TEXT,
    decision TEXT, -- why the policy does not block for it
    stored_s REAL NOT NULL,
    updated_s REAL NOT NULL,
    verdict_level INTEGER, -- as it was when the verdict was given
    verdict_flows_per_minute REAL, -- likewise
    sent_level INTEGER, -- the highest at which it raised an alert
    scope TEXT, -- the VPC, account or project of its private addresses
    withdrawn_s REAL, -- when a later judgement no longer found it
    is_migrated INTEGER NOT NULL DEFAULT 0 -- from format 1, so the history may lack its contacts
);
CREATE INDEX findings_by_key ON findings (key);
CREATE INDEX findings_by_source ON findings (source);
CREATE INDEX findings_by_target ON findings (target);
CREATE INDEX findings_by_campaign ON findings (campaign_key, campaign);
CREATE INDEX findings_by_time ON findings (last_us);
CREATE INDEX findings_by_start ON findings (first_us, level, verdict, suppressed, superseded_by, withdrawn_s);
CREATE INDEX findings_by_host ON findings (local_host, level, kind, verdict, suppressed, superseded_by, withdrawn_s);
CREATE INDEX findings_by_group ON findings (campaign, level, weight, kind, last_us, flows, verdict, suppressed, superseded_by, withdrawn_s);
CREATE INDEX findings_by_rank ON findings (level DESC, weight DESC, flows, direction, kind, verdict, suppressed, superseded_by, withdrawn_s);
CREATE INDEX findings_by_whole ON findings (superseded_by) WHERE superseded_by IS NOT NULL;

-- Apart, so that lists need not read it.
CREATE TABLE evidence (id TEXT PRIMARY KEY, document TEXT NOT NULL);

CREATE TABLE reviews (
    id INTEGER PRIMARY KEY,
    finding_id TEXT NOT NULL,
    time_s REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    comment TEXT NOT NULL
);
CREATE INDEX reviews_by_finding ON reviews (finding_id);

CREATE TABLE suppressions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT,
    source TEXT,
    target TEXT,
    port INTEGER,
    reason TEXT NOT NULL,
    configured INTEGER NOT NULL, -- the others were each made from one finding
    max_severity TEXT,
    expires_s REAL
);

CREATE TABLE hosts (address TEXT PRIMARY KEY, profile TEXT NOT NULL);

CREATE TABLE blocks (
    id INTEGER PRIMARY KEY,
    network TEXT NOT NULL,
    enforcer TEXT, -- none in a dry run
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    reason TEXT NOT NULL,
    finding_id TEXT,
    priority REAL NOT NULL,
    created_s REAL NOT NULL,
    expires_s REAL NOT NULL,
    was_cut_short INTEGER NOT NULL,
    is_manual INTEGER NOT NULL DEFAULT 0,
    cleared_s REAL -- if a person lifted it: evidence up to this time no longer counts
);
CREATE INDEX blocks_by_network ON blocks (network);
CREATE INDEX blocks_by_expiry ON blocks (expires_s);
CREATE INDEX blocks_by_finding ON blocks (finding_id);
CREATE INDEX blocks_by_status ON blocks (status);

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    time_s REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (time_s);

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    destination TEXT NOT NULL,
    finding TEXT NOT NULL,
    stored_s REAL NOT NULL,
    updated_s REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due_s REAL NOT NULL DEFAULT 0,
    error TEXT
);
CREATE INDEX outbox_by_destination ON outbox (destination, due_s);

CREATE TABLE positions (name TEXT PRIMARY KEY, position TEXT NOT NULL) WITHOUT ROWID;

-- The manifest of the history's files.
CREATE TABLE history_files (
    name TEXT PRIMARY KEY, -- within the history's folder
    table_name TEXT NOT NULL,
    day INTEGER NOT NULL, -- since 1970
    part TEXT NOT NULL, -- names the files that are replaced together
    piece TEXT NOT NULL, -- and those that were written together
    size_bytes INTEGER NOT NULL,
    checksum INTEGER NOT NULL, -- CRC-32
    row_counts TEXT NOT NULL -- JSON: pairs of a bucket and its rows
);
