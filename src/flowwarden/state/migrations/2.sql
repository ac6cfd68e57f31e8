-- From format 1 to format 2.

ALTER TABLE findings ADD COLUMN verdict_level INTEGER;
ALTER TABLE findings ADD COLUMN verdict_flows_per_minute REAL;
ALTER TABLE findings ADD COLUMN sent_level INTEGER;
ALTER TABLE findings ADD COLUMN scope TEXT;
ALTER TABLE findings ADD COLUMN withdrawn_s REAL;
ALTER TABLE findings ADD COLUMN is_migrated INTEGER NOT NULL DEFAULT 0;
UPDATE findings SET is_migrated = 1;
DROP INDEX findings_by_start;
CREATE INDEX findings_by_start ON findings (first_us, level, verdict, suppressed, superseded_by, withdrawn_s);
DROP INDEX findings_by_host;
CREATE INDEX findings_by_host ON findings (local_host, level, kind, verdict, suppressed, superseded_by, withdrawn_s);
DROP INDEX findings_by_group;
CREATE INDEX findings_by_group ON findings (campaign, level, weight, kind, last_us, flows, verdict, suppressed, superseded_by, withdrawn_s);
DROP INDEX findings_by_rank;
CREATE INDEX findings_by_rank ON findings (level DESC, weight DESC, flows, direction, kind, verdict, suppressed, superseded_by, withdrawn_s);
CREATE INDEX findings_by_whole ON findings (superseded_by) WHERE superseded_by IS NOT NULL;
UPDATE findings SET verdict_level = level,
    verdict_flows_per_minute = max(flows, 1) / max(coalesce(last_us - first_us, 0) / 60e6, 1.0)
WHERE verdict IS NOT NULL;
UPDATE findings SET sent_level = level WHERE NOT suppressed;
UPDATE findings SET decision = NULL WHERE decision NOT LIKE 'Not blocked:%';

CREATE TABLE reviews (
    id INTEGER PRIMARY KEY,
    finding_id TEXT NOT NULL,
    time_s REAL NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    comment TEXT NOT NULL
);
CREATE INDEX reviews_by_finding ON reviews (finding_id);
INSERT INTO reviews (finding_id, time_s, actor, action, comment)
SELECT substr(subject, length('finding ') + 1), time_s, actor, action, detail FROM audit
WHERE action IN ('confirmed', 'dismissed', 'reopened') ORDER BY id;

CREATE INDEX audit_by_time ON audit (time_s);

ALTER TABLE suppressions RENAME TO old_suppressions;
CREATE TABLE suppressions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT,
    source TEXT,
    target TEXT,
    port INTEGER,
    reason TEXT NOT NULL,
    configured INTEGER NOT NULL,
    max_severity TEXT,
    expires_s REAL
);
-- A configured rule of an unknown kind or port matched nothing.
INSERT INTO suppressions SELECT *, NULL, NULL FROM old_suppressions
WHERE coalesce(port, 1) BETWEEN 1 AND 65535 AND source IS NOT '' AND target IS NOT ''
AND coalesce(kind, 'flood') IN (
    'port_scan', 'host_sweep', 'brute_force', 'flood', 'beacon', 'exfiltration', 'unusual_activity', 'listed_address',
    'classified_attack'
);
DROP TABLE old_suppressions;
-- The console's rules now hide only their own parties, at the severity that those have reached.
UPDATE suppressions SET max_severity = (
    SELECT json_extract('["low", "medium", "high", "critical"]', '$[' || max(level) || ']') FROM findings
    WHERE (kind, source, target, port) IS (suppressions.kind, suppressions.source, suppressions.target, suppressions.port)
) WHERE NOT configured;
-- The next reader works out anew what is hidden.
INSERT INTO notes SELECT 'suppressions_changed', 'true' WHERE EXISTS (SELECT 1 FROM suppressions);

ALTER TABLE blocks ADD COLUMN is_manual INTEGER NOT NULL DEFAULT 0;
ALTER TABLE blocks ADD COLUMN cleared_s REAL;
ALTER TABLE blocks RENAME COLUMN was_lifted TO was_cut_short;
CREATE INDEX blocks_by_finding ON blocks (finding_id);
-- People's blocks had a priority above every severity's.
UPDATE blocks SET is_manual = priority >= 4, cleared_s = iif(was_cut_short, expires_s, NULL);

INSERT INTO notes SELECT 'networks', json_object(iif(
    (SELECT json_extract(value, '$.local') FROM notes WHERE name = 'sensor') LIKE '%assumed%', 'assumed', 'watch'
), json(value)) FROM notes WHERE name = 'local';
DELETE FROM notes WHERE name = 'local';

-- The table `frames` stays until the first writer has moved its contents into the history.
CREATE TABLE history_files (
    name TEXT PRIMARY KEY,
    table_name TEXT NOT NULL,
    day INTEGER NOT NULL,
    part TEXT NOT NULL,
    piece TEXT NOT NULL,
    size_bytes INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    row_counts TEXT NOT NULL
);
