"""What a person decided, or stated, outlasts later evidence, other runs and half-written files."""

import json
import time

import pytest

from flowwarden.config import Config, load_config
from flowwarden.run.reloading import ResponseFile
from tests.support import traffic
from tests.support.processes import eventually, note, stored, watching
from tests.support.renderers import zeek
from tests.support.traffic import SERVER, Connection, ending_now, guessing

GUESSER = "203.0.113.8"


@pytest.fixture
def site(command, tmp_path):
    """A folder of logs and a state, used through the commands alone."""

    class Site:
        logs, state, config = tmp_path / "logs", tmp_path / "state", tmp_path / "config.toml"

        def write(self, connections):
            (tmp_path / "next").write_bytes(zeek(connections))
            return (tmp_path / "next").rename(self.logs / f"{time.time_ns()}.log")

        def watch(self, connections, *options):
            self.write(connections)
            result = command("watch", self.logs, "--state", self.state, "--once", *options)
            assert result.status == 0, result.err
            return self.blocked()

        def blocks(self, *arguments):
            return command("blocks", *arguments, "--state", self.state)

        def rows(self, *arguments):
            return [json.loads(line) for line in self.blocks(*arguments, "--format", "json").out.splitlines()]

        def blocked(self):
            return {row["address"] for row in self.rows("list")}

    Site.logs.mkdir()
    return Site()


def starting_in(seconds, connections):
    return traffic.later(connections, time.time() + seconds - connections[0].start_s)


def test_a_lifted_block_needs_wholly_new_evidence_and_is_no_repeat(site):
    assert site.watch(ending_now(guessing())) == {GUESSER}
    for offset_s in (2, 600):
        site.blocks("remove", GUESSER)
        assert site.watch(starting_in(offset_s, guessing(sessions=1))) == set()
        assert site.watch(starting_in(offset_s + 60, guessing(sessions=25))) == {GUESSER}
    audit = [row["detail"] for row in site.rows("audit") if row["action"] == "would block"]
    ends_s = [time.mktime(time.strptime(detail.split()[1], "%Y-%m-%dT%H:%M:%SZ:")) for detail in audit]
    assert len(ends_s) == 3 and max(ends_s) - min(ends_s) < 600


def test_a_fast_clock_does_not_make_old_evidence_new(site):
    assert site.watch(starting_in(300, guessing())) == {GUESSER}
    site.blocks("clear")
    assert site.watch(ending_now(traffic.scan())) == set()


def test_a_listed_address_that_was_lifted_stays_so_while_it_keeps_talking(site):
    site.config.write_text(GUESSER)
    visit = [Connection(0, GUESSER, SERVER, 443, sent=300, received=900)]
    assert site.watch(ending_now(visit), "--address-list", site.config) == {GUESSER}
    site.blocks("remove", GUESSER)
    assert site.watch(starting_in(90, visit), "--address-list", site.config) == set()


def test_a_record_from_the_future_does_not_spare_its_source(site):
    assert site.watch(ending_now(guessing()) + starting_in(7200, guessing(sessions=1))) == {GUESSER}


def test_stated_networks_outlast_runs_that_assume_or_state_others(site, command):
    site.watch(traffic.browsing(), "--local", "198.51.100.0/24")
    for options in [(), ("--local", "192.0.2.0/24")]:
        assert command("detect", site.write(traffic.scan()), "--state", site.state, *options).status == 0
        assert "our own hosts" in site.blocks("add", "198.51.100.4").err
    assert site.watch(ending_now(guessing("198.51.100.4", "192.0.2.77", sessions=90))) == set()
    assert [one.severity for one in stored(site.state) if one.kind == "brute_force"] == ["high"]


def test_the_allowlist_outlasts_runs_without_it(site):
    site.config.write_text(f"[response]\nallow = ['{GUESSER}']")
    site.watch(traffic.browsing(), "--config", site.config)
    assert site.watch(ending_now(guessing())) == set()
    for text in ("", "[response]\n", "[response]\nblock_minutes = 5"):
        site.config.write_text(text)
        assert site.watch([], "--config", site.config) == set()
    site.config.write_text("[response]\nallow = []")
    assert site.watch([], "--config", site.config) == {GUESSER}


@pytest.mark.parametrize("is_given", [False, True])
def test_block_local_ends_when_the_file_no_longer_has_it(site, is_given):
    site.config.write_text("[response]\nblock_local = true")
    site.watch(traffic.browsing(), "--config", site.config, "--local", "10.0.0.0/8")
    assert site.blocks("add", "10.0.0.7").status == 0
    site.config.write_text("")
    assert "our own hosts" in site.blocks("add", "10.0.0.8", *(["--config", site.config] if is_given else [])).err


def test_a_file_caught_empty_while_watch_runs_is_a_problem_and_drops_nothing(site):
    site.config.write_text(text := f"[response]\nallow = ['{GUESSER}']")
    with watching(site.logs, site.state, config=site.config):
        site.config.write_text("")
        eventually(lambda: "is empty" in str(note(site.state, "sensor")["problems"]))
        site.write(ending_now(guessing() + guessing("203.0.113.9")))
        site.config.write_text(text[:11])
        assert eventually(site.blocked) == {"203.0.113.9"}
    assert site.blocked() == {"203.0.113.9"} and "allowlist" in site.blocks("add", GUESSER).err


def test_a_changed_file_allows_at_once_and_does_the_rest_when_it_has_settled(site):
    site.config.write_text("[response]\nallow = ['192.0.2.201']\nblock_minutes = 5")
    file = ResponseFile(config := load_config(site.config), config.response)

    def after(text, now_s):
        site.config.write_text(text)
        file.look(now_s)
        return file.settings.allow, file.settings.block_minutes

    assert after("[response]\nallow = ['192.0.2.202']", 10) == (["192.0.2.201", "192.0.2.202"], 5)
    assert after("[response]\nallow = ['192.0.2.202']", 20) == (["192.0.2.202"], 60)
    for now_s, text in enumerate(["[response]\nallow = ['192.", "[response]\n", "[response]\n", ""], 3):
        assert after(text, 10 * now_s) == (["192.0.2.202"], 60)
    assert ResponseFile(Config(), config.response).trouble is None


def test_removing_a_network_leaves_the_blocks_inside_it_and_says_so(site):
    for address in ("203.0.113.1", "203.0.113.2", "203.0.113.0/24"):
        site.blocks("add", address)
    assert "Still blocked inside it: 203.0.113.1, 203.0.113.2" in site.blocks("remove", "203.0.113.0/24").err
    assert site.blocked() == {"203.0.113.1", "203.0.113.2"}


def test_the_audit_log_says_who_did_what_and_when(site, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "admin")
    for arguments in [
        "add 127.0.0.1",
        "add 192.0.2.201",
        "add 192.0.2.201 --for 2h",
        "remove 192.0.2.201",
        "add 192.0.2.202",
    ]:
        site.blocks(*arguments.split())
    (block,), now_s = site.rows("list"), time.time()
    monkeypatch.setattr(time, "time", lambda: now_s + 86400)
    site.blocks("clear")
    audit = site.rows("audit")
    assert [(row["actor"], row["action"]) for row in audit] == [
        *(
            ("admin", action)
            for action in ("refuse", "would block", "replaced", "would block", "unblock", "would block")
        ),
        ("policy", "expired"),
    ]
    assert audit[-1]["time"] == block["expires"]
