import io
import json

import polars as pl
import pytest

import flowwarden
from tests.support import renderers, traffic
from tests.support.tables import kdd, source


def test_inspect(command, tmp_path):
    skipped = b"2 012345678901 eni-0aa11111 - - - - - - - 1767268800 1767268860 - SKIPDATA\ncut short\n"
    (tmp_path / "a.log").write_bytes(renderers.aws(traffic.scan()) + skipped)
    result = command("inspect", tmp_path / "a.log")
    assert result.status == 3
    for words in [
        "1 aws-vpc file: 122 records, 60 flows",
        "visibility is incomplete",
        "line 123",
        "2026-01-01T12:01:40Z",
        "private ranges",
        "without TCP flags",
    ]:
        assert words in result.out
    (tmp_path / "b.txt").write_bytes(kdd(9))
    told = json.loads(command("inspect", tmp_path / "b.txt", "--format", "json").out)
    assert (told["files"], told["supported"]) == ({"kdd": 1}, []) and "port_scan" in told["unsupported"]


@pytest.fixture
def scoring(command, tmp_path):
    flowwarden.train(source(kdd())).save(tmp_path / "m")
    (tmp_path / "a.txt").write_bytes(kdd(200, seed=1) + b"0,tcp,cut\n")
    return lambda admit, quarantine: command(
        "score", tmp_path / "a.txt", "--model", tmp_path / "m", "--admit", admit, "--quarantine", quarantine
    )


def test_every_row_lands_in_exactly_one_place(scoring, aws, tmp_path):
    aws("s3").create_bucket(Bucket="gate")
    assert scoring("s3://gate/clean/", tmp_path / "held.csv").status == 3
    (stored,) = aws("s3").list_objects_v2(Bucket="gate", Prefix="clean/")["Contents"]
    admitted = pl.read_parquet(io.BytesIO(aws("s3").get_object(Bucket="gate", Key=stored["Key"])["Body"].read()))
    held = pl.read_csv(tmp_path / "held.csv")
    assert len(admitted) + len(held) == 201 and set(admitted["predicted"]) == {"benign"}
    assert "benign" not in held["predicted"] and held["problem"].count() == 1 and "dst_host_count" in admitted.columns


def test_a_missing_quarantine_admits_nothing(scoring, aws, tmp_path):
    assert scoring(tmp_path / "clean.csv", "s3://absent/x").status == 2 and not (tmp_path / "clean.csv").exists()
    assert "same place" in scoring(tmp_path / "x", f"{tmp_path}/x/").err
