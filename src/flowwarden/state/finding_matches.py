"""Which stored finding each newly judged one is."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from flowwarden.model.finding import Finding, time_us_of
from flowwarden.state.database import State

_COLUMNS = (
    "id, scope, source, target, port, level, flows, first_us, last_us, summary, superseded_by, withdrawn_s, "
    "is_migrated, campaign_key"
)
_CANDIDATES = f"""
    WITH judged (place, judged_id, judged_key, judged_first_us, judged_last_us) AS (
        SELECT key, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
            json_extract(value, '$[3]')
        FROM json_each(?)
    )
    SELECT place, {_COLUMNS} FROM judged CROSS JOIN findings
    WHERE id = judged_id OR key = judged_key AND +first_us <= judged_last_us AND +last_us >= judged_first_us
    ORDER BY place, superseded_by IS NOT NULL, withdrawn_s IS NOT NULL, stored_s, findings.rowid
"""


@dataclass(slots=True)
class Match:
    finding: Finding
    first_us: int | None
    last_us: int | None
    # The stored findings with its id, or with its key and some of its time. The best to continue is first.
    candidates: list[sqlite3.Row]
    stored: sqlite3.Row | None = None

    @property
    def id(self) -> str:
        return self.stored["id"] if self.stored else self.finding.id

    def may_be(self, row: sqlite3.Row) -> bool:
        return row["scope"] in (None, self.finding.scope)

    def lies_within(self, row: sqlite3.Row) -> bool:
        return self.may_be(row) and row["first_us"] <= self.first_us and self.last_us <= row["last_us"]

    def covers(self, row: sqlite3.Row) -> bool:
        if self.first_us is None or self.last_us is None or row["first_us"] is None:
            return False
        return self.may_be(row) and self.first_us <= row["first_us"] and row["last_us"] <= self.last_us


def matched(state: State, findings: Sequence[Finding]) -> list[Match]:
    """A stored finding is continued by one at most, even if it has fallen into several."""
    matches = [Match(one, time_us_of(one.first_seen), time_us_of(one.last_seen), []) for one in findings]
    if state.value("SELECT 1 FROM findings LIMIT 1") is None:
        return matches
    judged = [(match.finding.id, match.finding.key, match.first_us, match.last_us) for match in matches]
    for row in state.rows(_CANDIDATES, json.dumps(judged)):
        matches[row["place"]].candidates.append(row)
    taken = {finding.id for finding in findings}
    for match in matches:
        for row in match.candidates:
            if row["id"] == match.finding.id or (row["id"] not in taken and match.may_be(row)):
                match.stored = row
                taken.add(row["id"])
                break
    return matches
