"""The console with 100,000 findings, the size of their report, and scoring over HTTP."""

import http.client
import os
import random
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from statistics import median

import flowwarden
from benchmarks.common import FLOWWARDEN, data_folder, made, print_header, print_row
from flowwarden.model.finding import Severity, stable_id
from flowwarden.state.database import State
from flowwarden.state.findings import store_findings
from flowwarden.views.report import report_html

FINDINGS = 100_000


def make_state(path):
    """The cloud VM's findings, under other addresses, ports, severities and days."""
    real, chance = flowwarden.detect(data_folder() / "flows/rita-cloud-vm", state=path), random.Random(0)

    def another(number):
        one, shift = chance.choice(real), timedelta(days=chance.uniform(0, 30))
        source = f"{11 + number // 65536}.{number // 256 % 256}.{number % 256}.9"
        return replace(
            one,
            id=stable_id(number),
            key=stable_id(number),
            severity=chance.choices(list(Severity), [60, 38, 1.8, 0.2])[0],
            source=source,
            target=one.target if number % 2 else f"10.0.{chance.randrange(4)}.{chance.randrange(250)}",
            port=one.port if number % 5 else chance.randrange(1, 65536),
            summary=one.summary.replace(str(one.source), source),
            first_seen=one.first_seen + shift,
            last_seen=one.last_seen + shift,
        )

    with State(path) as state:
        store_findings(state, map(another, range(FINDINGS - len(real))), time.time())


@contextmanager
def serving(folder, model):
    arguments = [*FLOWWARDEN, "serve", "--state", folder, "--port", "0", "--model", model]
    options = {
        "env": os.environ | {"FLOWWARDEN_TOKEN": "timing"},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(arguments, text=True, **options) as process:
        connection = http.client.HTTPConnection(process.stdout.readline().split("/")[2])

        def median_s(path, body=None, runs=5):
            times = []
            for _ in range(runs):
                begin = time.perf_counter()
                connection.request("POST" if body else "GET", path, body, {"Authorization": "Bearer timing"})
                reply = connection.getresponse()
                text = reply.read()
                times.append(time.perf_counter() - begin)
                assert reply.status == 200, text
            return median(times)

        try:
            yield median_s
        finally:
            process.terminate()


def main():
    folder, table = made("state", make_state), data_folder() / "benchmarks/nsl-kdd/KDDTrain+.txt.gz"
    model = made("kdd.model", lambda path: flowwarden.train(table).save(path))
    records = flowwarden.read_flows(table).drop("label")
    records = records.select(column for column in records if not column.has_nulls())
    with State(folder) as state:
        report_mb, finding = (
            len(report_html(state, suppressed=0).encode()) / 1e6,
            state.value("SELECT id FROM findings"),
        )
    print_header("Request", "Median")
    with serving(folder, model) as median_s:
        queries = ["", "?q=11.2.3", "?view=each&sort=flows&page=1000", "?sort=latest&kind=port_scan", "?severity=high"]
        paths = [
            "/",
            *(f"/findings{query}" for query in queries),
            f"/findings/{finding}",
            "/hosts/64.225.56.201",
            "/response",
        ]
        for path in [*paths, "/v1/findings"]:
            print_row(f"`GET {path.replace(finding, 'ID')}`", f"{1000 * median_s(path):.0f} ms")
        print_row(
            "`POST /v1/score`, one row of JSON",
            f"{1000 * median_s('/v1/score', records[:1].write_json().encode(), 300):.1f} ms",
        )
        for name, body in [
            ("JSON", records[:20_000].write_json()),
            ("JSON lines", records[:20_000].write_ndjson()),
            ("CSV", records[:20_000].write_csv()),
        ]:
            print_row(
                f"`POST /v1/score`, 20,000 rows of {name}",
                f"{20_000 / median_s('/v1/score', body.encode()):,.0f} rows/s",
            )
    print_row("The report", f"{report_mb:.1f} MB")


if __name__ == "__main__":
    main()
