import pytest

from flowwarden.model.labels import family_of


@pytest.mark.parametrize(
    ("label", "family"),
    [
        ("BENIGN", "benign"),
        ("normal.", "benign"),
        ("DoS Hulk - Attempted", "benign"),
        ("guess_passwd", "r2l"),
        ("httptunnel", "u2r"),
        ("Web Attack \ufffd Brute Force", "web"),
        ("Brute Force -XSS", "web"),
        ("DDOS attack-HOIC", "ddos"),
        ("DoS attacks-SlowHTTPTest", "dos"),
        *((label, "ddos") for label in ("DrDoS_DNS", "DrDoS_MSSQL", "Syn", "UDP-lag", "UDPLag", "TFTP", "WebDDoS")),
        ("Reconnaissance", "probe"),
        ("SSH-Patator", "brute_force"),
        ("Infiltration - Portscan", "probe"),
        ("Infilteration", "infiltration"),
        ("Malicious C&C", "botnet"),
        ("flow=From-Botnet-V42-UDP-DNS", "botnet"),
        ("anomaly", "unknown_attack"),
        ("Crypto Miner", "crypto_miner"),
        ("flow=Background", None),
        ("NeedManualLabel", None),
    ],
)
def test_family(label, family):
    assert family_of(label) == family
