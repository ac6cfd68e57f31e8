"""CIC and KDD tables."""

import numpy as np
import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.features.examples import ExampleCollector
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.kdd import KDD_COLUMNS
from flowwarden.model.statistics import STATISTIC_UNITS
from tests.support.renderers import lines
from tests.support.tables import kdd, kdd_rows, read, source

HEADERS = {
    "2017": (
        " Flow Duration, Total Fwd Packets, Total Backward Packets,Total Length of Fwd Packets,Init_Win_bytes_forward",
        "cic-original",
    ),
    "2018": ("Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,Init Fwd Win Byts", "cic-original"),
    "v4": (
        "Flow Duration,Total Fwd Packet,Total Bwd packets,Total Length of Fwd Packet,FWD Init Win Bytes",
        "cic-v4",
    ),
    "renamed": (
        "flow_duration,total_fwd_packets,total_backward_packets,Fwd Packets Length Total,Init Fwd Win Bytes",
        "cic-original",
    ),
}


@pytest.mark.parametrize("name", HEADERS)
def test_spellings_name_the_same_columns(name):
    header, meter = HEADERS[name]
    (batch,) = FlowReader(source(lines([header, "5,4,3,2,1"])))
    columns = [
        "flow_duration",
        "total_fwd_packets",
        "total_bwd_packets",
        "total_fwd_length",
        "fwd_init_win_bytes",
    ]
    assert batch.frame.select(columns).row(0) == (5, 4, 3, 2, 1) and batch.meter == meter


PUBLISHED_HEADER = b"Timestamp,Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,Flow Pkts/s,Fwd Header Length,Init Fwd Win Byts,Fwd Header Length,Label\r\n"
PUBLISHED = (
    PUBLISHED_HEADER
    + b"02/03/2018 08:47:38,0,2,0,Infinity,40,-1,40,Benign\r\n"
    + PUBLISHED_HEADER
    + b"02/03/2018 01:05:00,-1,1,1,NaN,20,29200,20,Web Attack \x96 XSS\r\n"
    + b"02/03/2018 12:30:00,500000,1,1,4.000001,20,29200,20,\r\n"
    + b",,,,,,,,\r\n" * 3
)


def test_the_published_files_oddities():
    flows, stats = read(PUBLISHED)
    assert [(start.month, start.hour) for start in flows["start"]] == [(3, 8), (3, 13), (3, 12)]
    assert not stats.incomplete and stats.skipped == {"repeated header lines": 1, "empty lines": 3}
    collector = ExampleCollector()
    for batch in FlowReader(source(PUBLISHED)):
        collector.add(batch)
    examples = collector.examples()
    assert examples.read == {"benign": 1, "web": 1} and examples.unlabelled == 1
    assert np.isfinite(examples.rows).all()
    assert sorted(examples.rows[:, examples.space.names.index("fwd_init_win_bytes")]) == [-1, 29200]


def test_the_python_packages_table_is_another_meter():
    rows = [f"{n},{n},{n},{n % 7},{'DDoS' if n % 2 else 'Benign'}" for n in range(60)]
    model = flowwarden.train(source(lines(["Flow Duration,Tot Fwd Pkts,Flow Byts/s,Tot Bwd Pkts,Label", *rows])))
    with pytest.raises(FlowwardenError, match="Python cicflowmeter"):
        flowwarden.score(source(lines(["flow_duration,flow_byts_s,tot_fwd_pkts,tot_bwd_pkts,label", *rows])), model)


@pytest.mark.parametrize("columns", [41, 42, 43])
def test_kdd_with_or_without_label_and_difficulty(columns):
    flows, _ = read(kdd(20, columns=columns))
    assert flows["count"].to_list() == [row[22] for row in kdd_rows(20)]
    assert ("label" in flows.columns) == (columns > 41) and "difficulty" not in flows.columns


def test_arff():
    attributes = [f"@attribute '{name}' real" for name in [*KDD_COLUMNS, "class"]]
    content = lines(["% a remark", "@relation 'x'", *attributes, "", "@DATA", "% another"]) + kdd(20, columns=42)
    assert read(content)[0].equals(read(kdd(20))[0])


def test_every_real_cic_table_has_its_columns_recognised(data):
    paths = [path for path in (data / "benchmarks").glob("c*/**/*") if path.is_file()]
    assert len(paths) > 60
    for path in paths:
        flows, stats = read(path)
        assert not stats.incomplete and len(set(flows.columns) & set(STATISTIC_UNITS)) >= 76, path.name
