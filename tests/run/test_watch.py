import json
import random
import socket
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

import flowwarden
from flowwarden.config import Config, Watching
from flowwarden.errors import FlowwardenError
from tests.support import renderers, traffic
from tests.support.processes import FLOWWARDEN, essence, eventually, note, records_stored, running, stored, watching
from tests.support.renderers import zeek
from tests.support.tables import detect, kinds_and_sources
from tests.support.traffic import SERVER, Connection


def test_killed_at_50_random_moments_it_loses_and_doubles_nothing(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (config := tmp_path / "c.toml").write_text(f"[[outputs.file]]\npath = '{tmp_path}/sent'\nformat = 'json'")
    chance, rounds = random.Random(0), range(50)
    arguments = [*FLOWWARDEN, "watch", logs, "--state", tmp_path / "state", "--config", config]
    attacks = [traffic.guessing(f"203.0.113.{n + 1}") + traffic.scan(f"198.51.100.{n + 1}", ports=20) for n in rounds]
    texts = {"conn.log": zeek([one for attack in attacks[::2] for one in attack])}
    texts["vpc.log"] = renderers.aws([one for attack in attacks[1::2] for one in attack])
    for number in rounds:
        with running(*arguments, until="Watching", stdout=subprocess.DEVNULL):
            for name, text in texts.items():
                with (logs / name).open("ab") as file:
                    file.write(text[number * len(text) // 50 : (number + 1) * len(text) // 50])
            time.sleep(chance.uniform(0, 0.8))
    assert records_stored(tmp_path / "state") > 0
    subprocess.run([*arguments, "--once"], check=True, capture_output=True)
    expected, found = flowwarden.detect(logs), stored(tmp_path / "state")
    assert essence(found) == essence(expected) and records_stored(tmp_path / "state") == expected.stats.records
    sent = {json.loads(line)["id"] for line in (tmp_path / "sent").read_text().splitlines()}
    assert sent == {finding.id for finding in found if finding.severity != "low"}


def test_the_same_traffic_live_and_from_a_file_gives_the_same_findings(network, program, tmp_path):
    def hurried(connections):
        return [replace(one, time_s=n / len(connections), duration_s=0.001) for n, one in enumerate(connections)]

    day = [*map(hurried, [traffic.browsing(), traffic.scan(), traffic.sweep(), traffic.guessing(), traffic.flood()])]
    (path := tmp_path / "day.pcap").write_bytes(renderers.capture([one for part in day for one in part]))
    watch = network.inside("server", *FLOWWARDEN, "watch", "iface:outer", "--state", tmp_path)
    with running(*watch, until="Watching", stdout=subprocess.DEVNULL) as process:
        # A flood is measured by the minute, so the replay must lie within one.
        eventually(lambda: time.time() % 60 < 55)
        network.run("client", program("tcpreplay"), "-q", "-i", "uplink", path)
        eventually(lambda: len(stored(tmp_path)) == 4)
        process.terminate()
        process.wait()
    assert [row[:-1] for row in essence(stored(tmp_path))] == [row[:-1] for row in essence(flowwarden.detect(path))]


def test_a_full_disk_shows_in_health_and_loses_nothing(root, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    (log := tmp_path / "conn.log").touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(path):
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").read().decode()
        except urllib.error.HTTPError as error:
            return error.read().decode()

    command = " ".join(map(str, [*FLOWWARDEN, "watch", log, "--state", disk, "--metrics", port]))
    script = f"mount -t tmpfs -o size=8m none {disk} && exec {command}"
    with running(
        "unshare", "--mount", "sh", "-c", script, until="Local networks", stdout=subprocess.DEVNULL
    ) as process:
        filler = f"/proc/{process.pid}/root{disk}/filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k", "count=4096"], capture_output=True)
        log.write_bytes(zeek(traffic.eventful_day()))
        eventually(lambda: "cannot store" in ask("health"))
        assert "flowwarden_healthy 0" in ask("metrics")
        subprocess.run(["rm", filler], check=True)
        eventually(lambda: sum(json.loads(ask("health"))["findings"].values()) == 4)
        assert "flowwarden_healthy 1" in ask("metrics")


def test_a_slow_scan_is_found_among_more_random_sources_than_may_wait_in_memory(tmp_path):
    chance, config, probes = (
        random.Random(0),
        Config(watch=Watching(most_contacts=1000)),
        traffic.scan(ports=20, gap_s=100),
    )
    (logs := tmp_path / "logs").mkdir()
    with watching(logs, tmp_path / "state", config=config) as results:
        for number in range(10):
            sources = [
                f"100.{chance.randint(1, 60)}.{chance.randrange(256)}.{chance.randrange(256)}" for _ in range(600)
            ]
            noise = [Connection(200 * number + chance.uniform(0, 200), src, SERVER, 80, "S0") for src in sources]
            (tmp_path / "next").write_bytes(zeek(noise + probes[2 * number : 2 * number + 2]))
            (tmp_path / "next").rename(logs / f"{number}.log")
            eventually(lambda number=number: records_stored(tmp_path / "state") == 602 * (number + 1))
    assert not results[0].skipped and note(tmp_path / "state", "sensor")["contacts"] == 6020
    assert kinds_and_sources(stored(tmp_path / "state")) == {("port_scan", traffic.OUTSIDER)}


def test_it_says_that_it_is_learning_and_then_reports_what_is_new(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    new_service = [Connection(30 * 3600 + n, "198.51.100.9", SERVER, 8022, sent=900, received=9000) for n in range(3)]
    usual, said = sorted(traffic.browsing(flows=900, hours=26), key=lambda one: one.time_s), []
    for number, part in enumerate([usual[:400], usual[400:], new_service]):
        (logs / f"{number}.log").write_bytes(zeek(part))
        flowwarden.watch(logs, tmp_path / "state", once=True)
        said.append(note(tmp_path / "state", "sensor")["learning"].split()[0])
    assert said == ["still", "learned", "learned"]
    assert [(one.kind, one.port) for one in stored(tmp_path / "state")] == [("unusual_activity", 8022)]


def test_a_classifier_keeps_its_counts_over_a_restart(tmp_path):
    day = traffic.browsing(flows=600) + traffic.guessing(sessions=200)
    (tmp_path / "train.log").write_bytes(zeek(day))
    (rules := tmp_path / "rules.csv").write_text("label,source\nbrute_force,203.0.113.8\n")
    model = flowwarden.train(tmp_path / "train.log", labels=rules, method="decision-tree")
    (logs := tmp_path / "logs").mkdir()
    for half in (0, 1):
        (logs / f"{half}.log").write_bytes(zeek(day[half::2]))
        flowwarden.watch(logs, tmp_path / "state", models=[model], once=True)
    assert essence(stored(tmp_path / "state")) == essence(detect(day, models=[model]))


def test_enforcing_needs_stated_networks_and_a_state_takes_one_watch(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    with pytest.raises(FlowwardenError, match="--local"):
        flowwarden.watch(logs, tmp_path, enforce="nftables")
    with watching(logs, tmp_path), pytest.raises(FlowwardenError, match="another watch"):
        flowwarden.watch(logs, tmp_path)
