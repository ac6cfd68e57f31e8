import sys

# Runs inside a namespace. The enforcer needs no state, and of a block only its network and expiry.
PRELUDE = """
from types import SimpleNamespace
from flowwarden.response.enforcers.nftables import Nftables
table = Nftables()
def hold(*networks):
    table.reconcile([SimpleNamespace(network=one, expires_s=600) for one in networks], None, 0)
"""


def python(network, script, *wrapper):
    return network.run("server", *wrapper, sys.executable, "-c", PRELUDE + script).stdout.split()


def test_the_table_tells_what_it_holds_and_is_emptied_when_nothing_is_wanted(network):
    assert python(network, "print(*table.held())") == []
    networks = ["198.18.0.66/32", "198.18.4.0/24", "2001:db8:1::/48", "2001:db8::66/128"]
    assert python(network, f"hold(*{networks}); print(*table.held())") == networks
    network.run("server", "nft", "add element inet flowwarden networks4 { 198.18.5.1-198.18.5.3 }")
    assert set(python(network, "print(*table.held())")) == {*networks, "198.18.5.1/32", "198.18.5.2/31"}
    assert python(network, "hold(); print(*table.held())") == []
    assert "elements" not in network.run("server", "nft", "list", "ruleset").stdout


def test_a_table_that_cannot_be_read_holds_nothing(network, program):
    python(network, "hold('198.18.0.66/32')")
    assert python(network, "print(*table.held())", program("setpriv"), "--bounding-set", "-net_admin") == []
    assert python(network, "import shutil; shutil.which = lambda *a, **k: None; print(*table.held())") == []
