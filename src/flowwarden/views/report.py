"""The console's views as one file that needs nothing else."""

import base64
import hashlib
import time

from flowwarden.state.database import State
from flowwarden.views import pages
from flowwarden.views.listing import Query, count_findings, list_findings
from flowwarden.views.rendering import render, static_text

# These keep the file under 5 MB.
MOST_LISTED, MOST_DETAILED, MOST_HOSTS = 2000, 300, 30


def report_html(state: State, suppressed: int) -> str:
    """`suppressed` findings were left out of the state."""
    now_s = time.time()
    overview, listed = pages.overview(state, now_s), list_findings(state, Query(view="each"), MOST_LISTED)
    # Each campaign's worst comes first, so that one large campaign does not take every place.
    detailed = list(dict.fromkeys(row["id"] for row in [*list_findings(state, Query(), MOST_DETAILED), *listed]))[
        :MOST_DETAILED
    ]
    addresses = [row["address"] for row in [*overview["hosts"], *overview["attackers"]]]
    addresses = list(dict.fromkeys([*addresses, *filter(None, (row["local_host"] for row in listed))]))[:MOST_HOSTS]
    present = {*detailed, *addresses}
    assets = {"style": static_text("console.css"), "script": static_text("report.js")}
    hashes = {name: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for name, text in assets.items()}
    return render(
        "report.html",
        link=lambda kind, name: f"#{kind}-{name}" if name in present else None,
        overview=overview | {"suppressed": suppressed},
        listed=listed,
        total=count_findings(state, Query()),
        findings=[pages.finding(state, finding_id, now_s) for finding_id in detailed],
        hosts=[pages.host(state, address, now_s) for address in addresses],
        assets=assets,
        hashes=hashes,
        now_s=now_s,
    )
