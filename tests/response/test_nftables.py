import json
import subprocess
import time
from contextlib import contextmanager

from tests.support.namespaces import BEHIND, BYSTANDER, GUESSER, GUESSER6, SERVER, SERVER6
from tests.support.processes import FLOWWARDEN, eventually, running, stored


@contextmanager
def guarded(network, tmp_path, settings=""):
    (config := tmp_path / "config.toml").write_text(f"[response]\n{settings}")
    arguments = ["watch", "iface:outer", "--state", tmp_path / "state", "--config", config, "--enforce", "nftables"]
    watch = network.inside("server", *FLOWWARDEN, *arguments, "--local", SERVER, "--local", SERVER6)
    with running(*network.serve(), until="ready"), running(*watch, until="Watching") as process:
        yield process


def blocks(network, tmp_path, *arguments, check=True):
    return network.run("server", *FLOWWARDEN, "blocks", *arguments, "--state", tmp_path / "state", check=check)


def is_in_ruleset(network, address):
    return address in network.run("server", "nft", "list", "ruleset").stdout


def test_a_guesser_is_cut_off_and_the_block_outlives_a_flush_but_not_its_time(network, tmp_path):
    with (
        guarded(network, tmp_path, "block_minutes = 0.3") as watch,
        running(*network.hold(GUESSER), until="ready", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as held,
    ):
        assert network.connect(GUESSER, times=250) >= 120
        (finding,) = eventually(lambda: stored(tmp_path / "state"), within_s=5)
        assert (finding.kind, finding.source) == ("brute_force", GUESSER)
        eventually(lambda: is_in_ruleset(network, GUESSER), within_s=5)
        blocked_s = time.monotonic()
        assert (network.connect(GUESSER), network.connect(BYSTANDER)) == (0, 1)
        assert held.communicate("\n")[0] == "False\n"
        network.run("server", "nft", "flush", "ruleset")
        eventually(lambda: is_in_ruleset(network, GUESSER), within_s=5)
        assert json.loads(blocks(network, tmp_path, "list", "--format", "json").stdout)["status"] == "applied"
        watch.kill()
        eventually(lambda: network.connect(GUESSER), within_s=25)
        assert time.monotonic() - blocked_s > 15


def test_allowing_an_address_lifts_its_block_at_once(network, tmp_path):
    with guarded(network, tmp_path):
        network.connect(GUESSER6, SERVER6, times=250)
        eventually(lambda: is_in_ruleset(network, GUESSER6))
        assert network.connect(GUESSER6, SERVER6) == 0
        (tmp_path / "config.toml").write_text(f"[response]\nallow = ['{GUESSER6}']")
        eventually(lambda: network.connect(GUESSER6, SERVER6), within_s=10)


def test_blocks_work_without_watch_cover_forwarded_traffic_and_leave_other_tables(network, tmp_path):
    network.run(
        "server", "nft", "add table inet theirs; add chain inet theirs c { type filter hook input priority -400; }"
    )
    with running(*network.serve("behind"), until="ready"):
        assert network.connect(GUESSER, BEHIND) == 1
        for address in ("198.18.0.64/26", "198.18.0.64/28", f"::ffff:{GUESSER}"):
            blocks(network, tmp_path, "add", address, "--for", "200d", "--enforce", "nftables")
        assert (network.connect(GUESSER, BEHIND), network.connect(BYSTANDER, BEHIND)) == (0, 1)
        blocks(network, tmp_path, "remove", GUESSER)
        assert network.connect(GUESSER, BEHIND) == 1 and is_in_ruleset(network, "theirs")


def test_own_addresses_gateways_resolvers_and_logins_are_refused(network, tmp_path):
    network.run("server", "ip", "route", "add", "default", "via", "198.18.0.254")
    login = bytearray(400)
    login[0], login[8:13], login[44:48], login[76:87] = 7, b"pts/0", b"root", b"198.18.0.40"
    (tmp_path / "utmp").write_bytes(login)
    # ip netns exec gives the command a mount namespace of its own.
    script = (
        f"mount -t tmpfs none /run && mkdir -p /run/systemd/sessions /run/systemd/resolve && cp {tmp_path}/utmp /run && "
        "echo REMOTE_HOST=198.18.0.41 > /run/systemd/sessions/7 && mkfifo /run/systemd/sessions/7.ref && "
        "echo nameserver 198.18.0.53 > /run/systemd/resolve/resolv.conf && for last in 1 254 53 40 41; do "
        f"{' '.join(FLOWWARDEN)} blocks add 198.18.0.$last --state {tmp_path} --enforce nftables; done"
    )
    refusals = network.run("server", "sh", "-c", script, check=False).stderr.splitlines()
    words = ["own address", "gateway", "resolver", "login", "login"]
    assert [word in line for word, line in zip(words, refusals, strict=True)] == [True] * 5
    assert not is_in_ruleset(network, "198.18")


def test_clear_empties_the_firewall_even_if_the_state_is_lost(network, tmp_path):
    blocks(network, tmp_path, "add", GUESSER, "--enforce", "nftables")
    (tmp_path / "state/state.db").write_bytes(b"")
    said = blocks(network, tmp_path, "clear", check=False).stderr
    assert "Lifted 1 block in nftables" in said and "is empty" in said and not is_in_ruleset(network, GUESSER)


def test_a_new_state_tells_of_the_blocks_that_an_earlier_one_left(network, tmp_path):
    blocks(network, tmp_path, "add", GUESSER, "--enforce", "nftables")
    (tmp_path / "state/state.db").unlink()
    blocks(network, tmp_path, "add", BYSTANDER)
    assert "nftables still holds 1 block" in blocks(network, tmp_path, "clear").stderr
    assert "Lifted 1 block." in blocks(network, tmp_path, "clear", "--enforce", "nftables").stderr
    assert not is_in_ruleset(network, GUESSER)
