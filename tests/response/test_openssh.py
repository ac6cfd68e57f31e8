"""Real OpenSSH, a real capture and a real firewall."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.support.namespaces import BYSTANDER, GUESSER, SERVER
from tests.support.openssh import OpenSsh
from tests.support.processes import FLOWWARDEN, eventually, running, stored

OLDER = "KexAlgorithms=curve25519-sha256"


def test_logins_are_left_alone_and_refused_passwords_are_blocked(network, program, tmp_path):
    ssh, state = OpenSsh(tmp_path, program), tmp_path / "state"

    def sessions(kind, source, times=30, *settings):
        return network.run("client", *ssh.client(kind, source, SERVER, times, *settings), check=False).stdout.count(
            "\n"
        )

    # Each kind has an address of its own, so that none is spared for the logins of another.
    friends = {f"198.18.0.{20 + n}": kind for n, kind in enumerate(["ssh", "scp", "sftp", "git"])}
    for address in friends:
        network.run("client", "ip", "address", "add", f"{address}/24", "dev", "uplink")
    watch = [*FLOWWARDEN, "watch", "iface:outer", "--state", state, "--local", SERVER, "--enforce", "nftables"]
    with (
        running(*network.inside("server", *ssh.server())),
        running(*network.inside("server", *watch), until="Watching", stdout=subprocess.DEVNULL),
    ):
        eventually(ssh.is_listening)
        with ThreadPoolExecutor(5) as pool:
            older = pool.submit(sessions, "ssh", BYSTANDER, 30, OLDER)
            assert [*pool.map(sessions, friends.values(), friends), older.result()] == [30] * 5
        # The block may come before the last of them.
        assert sessions("password", GUESSER) >= 20
        eventually(lambda: GUESSER in network.run("server", "nft", "list", "ruleset").stdout)
        assert [sessions("ssh", address, 1) for address in (GUESSER, BYSTANDER, *friends)] == [0, 1, 1, 1, 1, 1]
    assert [(one.kind, one.source, one.severity) for one in stored(state)] == [("brute_force", GUESSER, "medium")]
