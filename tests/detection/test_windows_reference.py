"""Window counts against their plain-Python reference."""

import random
from operator import attrgetter

import polars as pl
import pytest

from flowwarden.detection.contacts import Contacts
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Distinct, Limits, over_limits
from flowwarden.model.contact import SCHEMA
from flowwarden.model.hosts import Hosts
from tests.references import windows
from tests.support.kernels import check_bounds
from tests.support.traffic import NOON_S

# At and beside the windows' lengths, and the silence that ends an episode.
STEPS_S = [0, 0, 1, 29, 59, 60, 1799, 3599, 3600, 43_200, 86_399, 86_400, 86_460]
# By what, and what is measured, as the product and the reference say it.
CASES = {
    "amounts of a port": (By.PORT, None, ("source", "port"), lambda run: sum(one.amount for one in run)),
    "ports of a source": (By.SUBJECT_ALONE, Distinct(By.PORT), ("source",), lambda run: len({one.port for one in run})),
    "ports of a peer": (By.PEER, Distinct(By.PORT), ("source", "target"), lambda run: len({one.port for one in run})),
    "peers of a port": (By.PORT, Distinct(By.PEER), ("source", "port"), lambda run: len({one.target for one in run})),
}


def random_contacts(chance):
    contacts = set()
    for source in range(25):
        time_s, steps_s = NOON_S + chance.randrange(86_400), STEPS_S[: chance.choice([4, 9, 13])]
        targets, ports = chance.choice([(1, 12), (12, 1), (3, 6), (6, 3)])
        for _ in range(chance.randint(1, 30)):
            time_s += chance.choice(steps_s)
            last_s = chance.choice([time_s, chance.randint(time_s, time_s // 60 * 60 + 59)])
            ends = source, chance.randrange(targets), chance.randrange(ports)
            contacts.add(windows.Contact(time_s, last_s, *ends, chance.randrange(4)))
    return sorted(contacts)


def as_view(contacts):
    c = pl.col
    frame = pl.DataFrame(contacts, windows.Contact._fields, orient="row").select(
        src_host="source",
        dst_host="target",
        dst_port="port",
        protocol=6,
        minute=c("first_s") // 60,
        first_us=c("first_s") * 10**6,
        last_us=c("last_s") * 10**6,
        resolution_s=0,
        sent_bytes="amount",
    )
    return View(0, Contacts.of(frame.cast({name: SCHEMA[name] for name in frame.columns})), Hosts())


def compare(seed, case):
    chance, (by, measure, key, reference) = random.Random(seed), CASES[case]
    contacts, spans = random_contacts(chance), chance.choice([["minute"], ["hour"], ["day"], ["minute", "hour", "day"]])
    limits = {span: chance.randint(2, 4 if span == "minute" else 6) for span in spans}
    amounts = (view := as_view(contacts)).contacts.sent_bytes
    episodes = over_limits(view, by, measure or amounts, Limits(**limits), amounts != seed % 4)
    members = [episodes.rows[begin:end] for begin, end in zip(episodes.bounds, episodes.bounds[1:], strict=False)]
    peaks = zip(*(episodes.facts[f"peak_{span}"] for span in spans), strict=True)
    found = sorted(([contacts[row] for row in rows], *peak) for rows, peak in zip(members, peaks, strict=True))
    chosen = [one for one in contacts if one.amount != seed % 4]
    assert found == windows.over_limits(chosen, attrgetter(*key), limits, reference) != []


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("seed", range(12))
def test_window_counts_agree_with_the_reference(seed, case):
    compare(seed, case)


def test_the_kernels_stay_within_their_arrays(monkeypatch):
    check_bounds(monkeypatch.setattr)
    for case in CASES:
        compare(1, case)
