"""What ports are for, by IANA's assignments and long custom."""

from collections.abc import Iterable

import numpy as np

# Where people log in. Each session is a person's or a script's, so they are few.
LOGIN_SERVICES = {
    21: "FTP", 22: "SSH", 2222: "SSH", 23: "Telnet", 2323: "Telnet", 3389: "RDP", 5900: "VNC", 5901: "VNC",
    5985: "WinRM", 5986: "WinRM",
}  # fmt: skip
# Where programs log in, many times a minute in ordinary use.
ACCOUNT_SERVICES = {
    110: "POP3", 995: "POP3", 143: "IMAP", 993: "IMAP", 465: "SMTP submission", 587: "SMTP submission",
    389: "LDAP", 636: "LDAP", 445: "SMB", 1433: "SQL Server", 1521: "Oracle", 3306: "MySQL", 5432: "PostgreSQL",
    6379: "Redis", 27017: "MongoDB",
}  # fmt: skip
SMTP = 25
# The web, names and time: what every host uses.
EVERYDAY_PORTS = [53, 80, 123, 443, 853, 8080, 8443]
# Datagrams that run on timers, and often get no answer: DNS, DHCP, NTP, NetBIOS, SNMP, syslog, SSDP, flow export,
# STUN, mDNS, LLMNR and StatsD.
HOUSEKEEPING_UDP_PORTS = [
    53,
    67,
    68,
    123,
    137,
    138,
    161,
    162,
    514,
    546,
    547,
    1900,
    2055,
    3478,
    4739,
    5353,
    5355,
    6343,
    8125,
    19302,
]
# Mail, push messages, queues, VPNs, remote logs, Git and Kubernetes.
_OTHER_USUAL_PORTS = [
    25,
    5222,
    5223,
    5228,
    1883,
    8883,
    5671,
    5672,
    9092,
    9093,
    500,
    1194,
    4500,
    51820,
    6514,
    9418,
    6443,
]
# A port outside these is odd for a connection to the Internet.
USUAL_PORTS = [22, *EVERYDAY_PORTS, *HOUSEKEEPING_UDP_PORTS, *_OTHER_USUAL_PORTS, *ACCOUNT_SERVICES]


def port_table(ports: Iterable[int]) -> np.ndarray:
    """For every port, whether it is one of these."""
    table = np.zeros(2**16, bool)
    table[list(ports)] = True
    return table


IS_USUAL_PORT = port_table(USUAL_PORTS)


def ports_of(*services: str) -> list[int]:
    return [port for port, name in LOGIN_SERVICES.items() if name in services]


def service_name(port: int) -> str:
    """Of a port that takes logins. Only SSH is recognised away from its usual ports."""
    return f"{LOGIN_SERVICES.get(port) or ACCOUNT_SERVICES.get(port) or 'SSH'} (port {port})"
