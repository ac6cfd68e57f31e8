"""Window counts against their plain-Python reference."""

import random

import polars as pl
import pytest

from flowwarden.detection.contacts import FIRST
from flowwarden.detection.incidents import INCIDENT, Distinct, Limits, over_limits
from tests.references import windows

# At and beside the windows' edges, and the silence that ends a run.
STEPS_MINUTES = [0, 0, 0, 1, 1, 29, 30, 60, 719, 720, 1440, 1441]


def random_rows(chance):
    rows = []
    for key in range(30):
        minute = 29_000_000 + chance.randrange(1440)
        for _ in range(chance.randint(1, 40)):
            minute += chance.choice(STEPS_MINUTES[: chance.choice([5, 8, 12])])
            rows.append((key, minute, chance.randrange(12)))
    chance.shuffle(rows)
    return rows


@pytest.mark.parametrize(("measure", "reference"), [(pl.col("value"), sum), (Distinct("value"), windows.distinct)])
@pytest.mark.parametrize("seed", range(20))
def test_window_counts_agree_with_the_reference(seed, measure, reference):
    chance = random.Random(seed)
    rows, highest = random_rows(chance), 60 if reference is sum else 9
    spans = chance.choice([["minute"], ["hour"], ["day"], ["minute", "hour", "day"]])
    limits = {span: chance.randint(2, highest if span != "minute" else highest // 3) for span in spans}
    schema = {"who": pl.Int64, "minute": pl.UInt32, "value": pl.UInt32}
    frame = pl.DataFrame(rows, schema, orient="row").with_columns(pl.lit(0, pl.Int64).alias(FIRST))
    runs = over_limits(frame, ["who"], measure, Limits(**limits)).group_by(INCIDENT)
    peaks = [pl.max(f"peak_{span}") for span in spans]
    found = runs.agg(pl.first("who"), pl.min("minute").alias("first"), pl.max("minute"), pl.len(), *peaks)
    assert sorted(found.drop(INCIDENT).rows()) == windows.over_limits(rows, limits, reference) != []
