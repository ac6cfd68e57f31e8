import pytest

from flowwarden.detection.rules.listed_address import read_address_list
from flowwarden.errors import FlowwardenError
from flowwarden.model.addresses import AddressSet
from tests.support import renderers, traffic

A, B, C, NET = "203.0.113.7", "198.51.100.9", "192.0.2.44", "203.0.113.0/24"
LISTS = {
    "dash": ("203.0.113.0 - 203.0.113.255\n198.51.100.8-198.51.100.9 scanners", [NET, "198.51.100.8/31"]),
    "other ranges": ("203.0.113.4\u2013203.0.113.7\n192.0.2.0 to 192.0.2.3\n198.51.100.8-11", ["203.0.113.4/30", "192.0.2.0/30", "198.51.100.8/30"]),
    "IPv6 range": ("2001:db8::4 - 2001:DB8::7", ["2001:db8::4/126"]),
    "start and end": ("country,start_ip,end_ip\nZZ,203.0.113.4,203.0.113.6\nZZ,192.0.2.44,", ["203.0.113.4/31", "203.0.113.6", C]),
    "end and start": ("Last IP;First IP\n203.0.113.6;203.0.113.4", ["203.0.113.4/31", "203.0.113.6"]),
    "start and end by spaces": ("Start   End\n203.0.113.4   203.0.113.6", ["203.0.113.4/31", "203.0.113.6"]),
    "start and end are times": (f"start,end,ip\n2024-01-01 10:00:00,2024-01-02 10:00:00,{A}", [A]),
    "DShield": ("# (1) start, (2) end\nStart\tEnd\tNetblock\tAttacks\tName\n203.000.113.000\t203.000.113.255\t24\t62\tNo.31,Street", [NET]),
    "DShield with no heading": ("# updated: 07:11:21\n203.0.113.0\t203.0.113.255\t24\t62\tA name\tZZ\tabuse@example.com", [NET]),
    "netmask": (f"203.0.113.0 255.255.255.0\n{B},255.255.255.255\n192.0.2.0/255.255.255.128", [NET, B, "192.0.2.0/25"]),
    "wildcards": ("203.0.113.0 0.0.0.255\n192.0.2.*\n198.51.100.0 netmask 255.255.255.0", [NET, "192.0.2.0/24", "198.51.100.0/24"]),
    "mask column": (f"network,note,prefix length\n203.0.113.0,x,24\n{B},,", [NET, B]),
    "netmask column": ("ip,netmask\n203.0.113.0,255.255.255.0", [NET]),
    "two hosts": (f"{B} {A}", [A, B]),
    "two hosts, falling": (f"{A},{B}\n192.0.2.44,192.0.2.50", [A, B, C, "192.0.2.50"]),
    "several": (f"{A}, {B}, {C}\n2001:db8::1 2001:db8:1::/48", [A, B, C, "2001:db8::1", "2001:db8:1::/48"]),
    "comments": (f"# {B}\n; {B}\n// {B}\n{A} # {B}\n{C} ; {B}\n{A}#4#{B}\n\"# {B}, again\"", [A, C]),
    "remarks": (f"{A} seen by {B}\n{C},scanner,{B}\n{A} - seen by {B}\n{C} -> 192.0.2.99", [A, C]),
    "counts": (f"{A}\t9\n203.0.113.0\t24", [A, "203.0.113.0"]),
    "hosts file": (f"127.0.0.1 localhost\n::1 localhost\n{A} evil.example\n0.0.0.0 {C}", [A, C]),
    "Spamhaus DROP": (f"; Last-Modified: Mon, 04 Jan 2027 10:00:00 GMT\n{NET} ; SBL1", [NET]),
    "Spamhaus JSON": (f'{{"cidr":"{NET}","sblid":"SBL1"}}\n{{"type":"metadata","records":1}}', [NET]),
    "JSON array": (f'[\n{{"ip_address": "{A}", "port": 443}}\n]', [A]),
    "FireHOL": (f"#\n# Entries: 4\n0.0.0.0/8\n{NET}\n{B}\n224.0.0.0/3", [NET, B]),
    "Feodo": (f'####\n"first_seen_utc","dst_ip","dst_port"\n"2022-06-04 21:24:53","{A}","8080"\n# END', [A]),
    "ThreatFox": (f'# "seen","tags","ioc_value"\n"2026-01-01", "a,b", "evil.example"\n"2026-01-01", "a,#b", "{A}:443"\n"2026-01-01", "", "http://{B}/x"', [A]),
    "second column, no heading": (f"2022-06-04 21:24:53,{A},443\n2022-06-04 21:24:53,{B},443", [A, B]),
    "other columns": (f"My list\n\nip,reporter,network\n{A},{B},{NET}\n,,\n{C},{B},", [A, C]),
    "line break in a cell": (f'ip,note\n{A},"seen by\n{B}, twice"\n{C},', [A, C]),
    "stray quotes": (f'ip,note\n{A},5" disk\n{B},\n{C},3" disk', [A, B, C]),
    "ports": (f"{A}:8080\n[2001:db8::1]:443", [A, "2001:db8::1"]),
    "defanged": ("203.0.113[.]7\n198[.]51[.]100(.)9:80\n2001[:]db8[:][:]1", [A, B, "2001:db8::1"]),
    "PeerGuardian": ("Bad, Inc:203.0.113.0-203.0.113.255", [NET]),
    "too wide": (f"{A}\n0.0.0.0/0\n2000::/3\n::fffe:0:0/95\n1.0.0.0 - 9.0.0.0", [A]),
}  # fmt: skip
WRONG = {
    "198.18.0.0 198.51.100.255": "line 1: .* a range or two hosts",
    f"{C}\n203.0.113.7 203.0.113.90": "line 2: .* a range or two hosts",
    f"203.0.113.0,203.0.113.255\n{A},{B}": "line 2: .* a range or two hosts",
    f"{A},{B},ssh": "line 1: .* may be remarks",
    f"{A}; {B}": "line 1: .* may be remarks",
    f"src_ip,dst_ip\n{A},{B}": "line 2: src_ip .* and dst_ip .* both hold addresses",
    f"{A} 255.255.255.0": "line 1: .* one host or its whole network",
    "203.0.113.0 255.0.255.0": "line 1: .* is no address",
    f"{A} - 203.0.113.1": "line 1: .* ends before it begins",
    f"{A} - 2001:db8::1": "line 1: .* from IPv4 to IPv6",
    f"{A} - 20": "line 1: .* may be a range",
    f"{A} - 203.0.113.999": "line 1: .* is no address",
    f"203.0.113\n{A}": "line 1: .* is no address",
    f"ip,note\n{A},\n203.0.113,": "line 3: .* is no address",
    f"allow {B}\n{A}": "line 1: .* is no address",
    f"{A}\n{B}.example.com": "line 2: .* is no address",
    "<html>\n<body>Not found</body>": "line 1: .* is no address",
    '{"a": ': "as JSON",
    "": "is empty",
    f"# {A}\n\n": "is empty",
    "0.0.0.0 ads.example\n127.0.0.1 evil.example": "no usable entry .*2 multicast, loopback",
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "list").write_text(text, encoding)
    return read_address_list(str(tmp_path / "list"))


@pytest.mark.parametrize("shape", LISTS)
def test_a_list_names_exactly_what_it_means(tmp_path, shape):
    text, networks = LISTS[shape]
    assert read(tmp_path, text)._ranges == AddressSet.of(networks)._ranges


@pytest.mark.parametrize("text", WRONG)
def test_what_is_unclear_or_useless_is_refused_with_its_line_and_cause(tmp_path, text):
    with pytest.raises(FlowwardenError, match=WRONG[text]):
        read(tmp_path, text)


def test_utf_16_is_named(tmp_path):
    with pytest.raises(FlowwardenError, match="UTF-16"):
        read(tmp_path, A, "utf-16")


def test_detect_says_what_it_left_out(command, tmp_path):
    (tmp_path / "list").write_text(f"{A} seen by {B}\n0.0.0.0/0\n64.0.0.0/2\n239.1.1.1\n")
    (tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.browsing()))
    told = command("detect", tmp_path / "conn.log", "--address-list", tmp_path / "list").err
    assert told.count("entries used: 1. Left out: 1 in a remark or another column; 2 wider than /8") == 1
    assert "1 multicast" in told
