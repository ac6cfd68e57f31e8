"""Searching, filtering, sorting and paging the findings."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from flowwarden.model.finding import Severity
from flowwarden.state.database import State
from flowwarden.state.finding_rows import CURRENT, STANDING, WITHDRAWN

ACTIVE = f"{CURRENT} AND verdict IS NOT 'dismissed'"
Show = Literal["active", "unreviewed", "confirmed", "dismissed", "suppressed", "withdrawn", "all"]
Sort = Literal["severity", "latest", "earliest", "flows"]
_SHOWN = {
    "active": ACTIVE,
    "unreviewed": f"{CURRENT} AND verdict IS NULL",
    "confirmed": f"{CURRENT} AND verdict = 'confirmed'",
    "dismissed": f"{CURRENT} AND verdict = 'dismissed'",
    "suppressed": f"{STANDING} AND suppressed",
    "withdrawn": WITHDRAWN,
    "all": "superseded_by IS NULL",
}
_LONGEST_SEARCH = 200
_ORDERS = {
    "severity": "level DESC, weight DESC",
    "latest": "last_us DESC",
    "earliest": "last_us",
    "flows": "flows DESC",
}


@dataclass(frozen=True)
class Query:
    q: str = ""
    # This severe or worse.
    severity: Severity = Severity.LOW
    kind: str = ""
    host: str = ""
    campaign: str = ""
    show: Show = "active"
    sort: Sort = "severity"
    view: Literal["grouped", "each"] = "grouped"
    page: int = 1

    def url(self, **changes: Any) -> str:
        defaults, wanted = asdict(Query()), asdict(self) | {"page": 1} | changes
        return f"/findings?{urlencode({key: value for key, value in wanted.items() if value != defaults[key]})}".rstrip(
            "?"
        )

    @property
    def is_grouped(self) -> bool:
        return self.view == "grouped" and not (self.q or self.host or self.campaign)

    def condition(self) -> tuple[str, list[Any]]:
        words = re.sub(r"[\\%_]", r"\\\g<0>", self.q.strip()[:_LONGEST_SEARCH])
        stated = {
            "level >= ?": self.severity.level,
            "kind = ?": self.kind,
            "campaign = ?": self.campaign,
            "rowid IN (SELECT rowid FROM findings WHERE source = ?{0} OR target = ?{0})": self.host,
            r"(summary LIKE ?{0} ESCAPE '\' OR id LIKE ?{0} ESCAPE '\')": words and f"%{words}%",
        }
        used = {text: value for text, value in stated.items() if value}
        numbered = [text.format(number) if "{0}" in text else f"{text}{number}" for number, text in enumerate(used, 1)]
        return " AND ".join([_SHOWN[self.show], *numbered]), list(used.values())


def count_findings(state: State, query: Query) -> int:
    condition, values = query.condition()
    return state.value(f"SELECT count(*) FROM findings WHERE {condition}", *values)


def list_findings(state: State, query: Query, limit: int, offset: int = 0) -> list[dict[str, Any]]:
    """Rows of `findings`. In a grouped view, a campaign's findings of one severity are its worst one, with `members`."""
    (condition, values), order = query.condition(), _ORDERS[query.sort]
    # A search reads every summary, which is quickest in the order that they are stored.
    table = "findings NOT INDEXED" if query.q else "findings"
    singles = f"SELECT rowid AS number, level, weight, last_us, flows, 1 AS members FROM {table} WHERE {condition}"
    campaigns = (
        "SELECT rowid, level, max(weight), NULL, sum(flows), count(*) FROM findings "
        f"WHERE {condition} AND campaign IS NOT NULL GROUP BY campaign, level"
    )
    if query.sort in ("latest", "earliest"):
        campaigns = campaigns.replace("max(weight), NULL", "NULL, max(last_us)")
    chosen = f"{singles} AND campaign IS NULL UNION ALL {campaigns}" if query.is_grouped else singles
    page = f"SELECT * FROM ({chosen}) ORDER BY {order}, number LIMIT {limit:d} OFFSET {offset:d}"
    return [
        {
            **state.rows("SELECT * FROM findings WHERE rowid = ?", row["number"])[0],
            "members": row["members"],
        }
        for row in state.rows(page, *values)
    ]
