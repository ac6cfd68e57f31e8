"""What ports are for, by IANA's assignments and long custom."""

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


def service_name(port: int) -> str:
    """Of a port that takes logins. Only SSH is recognised away from its usual ports."""
    return f"{LOGIN_SERVICES.get(port) or ACCOUNT_SERVICES.get(port) or 'SSH'} (port {port})"
