"""The data sets' labels, reduced to a few attack families."""

import re

import polars as pl

BENIGN = "benign"
UNKNOWN_ATTACK = "unknown_attack"
ATTACK_WORDS = (
    r"(attack|malicious|malware|anomaly|anomalous|abnormal|intrusion|bad|threat|suspicious|outlier|positive)s?"
)

# Whole labels of KDD Cup 99 and NSL-KDD. Papers differ on httptunnel and worm; this is the common choice.
_KDD_FAMILIES = {
    "dos": "back land neptune pod smurf teardrop apache2 mailbomb processtable udpstorm",
    "probe": "ipsweep nmap portsweep satan mscan saint",
    "r2l": "r2l ftpwrite guesspasswd imap multihop phf spy warezclient warezmaster named sendmail "
    "snmpgetattack snmpguess xlock xsnoop worm",
    "u2r": "u2r bufferoverflow loadmodule perl rootkit ps sqlattack xterm httptunnel",
}
_WHOLE_LABELS = {label: family for family, labels in _KDD_FAMILIES.items() for label in labels.split()}
# CIC-DDoS2019 names these attacks by the protocol that they abuse, and nothing else.
_WHOLE_LABELS |= dict.fromkeys("syn udp udplag tftp ldap mssql netbios portmap".split(), "ddos")
# The first match wins. Labels are matched on their ASCII words, as the dash between them comes in three encodings.
_PATTERNS = [
    # An attempt that carried no attack is benign, as the corrected releases' authors advise.
    (BENIGN, r"^(flow )?((from|to) )?(benign|normal|legitimate)\b|^(0|0 0|false)$|\battempted\b"),
    (
        BENIGN,
        rf"^(clean|good|legit|harmless|safe|ok|inlier|negative|false positive|(no|non|not|not an?) ?{ATTACK_WORDS})$",
    ),
    ("web", r"\bweb\b|\bxss\b|\bsql\b"),
    ("probe", r"scan|probe|sweep|\brecon(naissance)?\b"),
    ("ddos", r"dr?dos"),
    ("dos", r"\bdos\b|flood|heartbleed"),
    ("brute_force", r"brute|patator"),
    ("botnet", r"\bbot\b|botnet|\bc c\b|beacon|command and control"),
    ("infiltration", r"infilte?ration"),
    (UNKNOWN_ATTACK, r"^(1|1 0|true|anomaly|attack|malicious|unknown attack)$"),
]
_UNLABELLED = re.compile(r"^(|needmanuallabel|no label|unknown|unlabell?ed|(flow )?((from|to) )?background.*)$")


def words_of(label: str) -> str:
    return " ".join(re.findall("[a-z0-9]+", label.lower()))


def family_of(label: str) -> str | None:
    """The family of a label; None if it says that the row has no label. A user's own label is its own family."""
    words = words_of(label)
    if _UNLABELLED.match(words):
        return None
    if whole := _WHOLE_LABELS.get(words.replace(" ", "")):
        return whole
    return next((family for family, pattern in _PATTERNS if re.search(pattern, words)), words.replace(" ", "_"))


def families(labels: pl.Series) -> pl.Series:
    mapping = {label: family_of(label) for label in labels.drop_nulls().unique()}
    return labels.cast(pl.String).replace_strict(mapping, default=None, return_dtype=pl.String)
