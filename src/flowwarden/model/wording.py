"""Numbers as a tired person reads them."""

import re

from flowwarden.errors import FlowwardenError

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_S = 365 * 86400


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    for unit, length_s in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length_s:
            return f"{round(seconds / length_s)} {unit}"
    return counted(max(round(seconds), 1), "second")


def parse_duration(text: str) -> float:
    """Seconds, from text such as 10m or 1h30m."""
    part = r"(\d{1,9}(?:\.\d{1,9})?) ?([smhd])(?:ec(?:ond)?s?|in(?:ute)?s?|(?:ou)?rs?|ays?)? ?"
    parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part}){{1,4}}", text.lower(), re.ASCII) else []
    if not 1 <= (seconds := sum(float(number) * _UNITS_S[unit] for number, unit in parts)) <= _LONGEST_S:
        raise FlowwardenError(f"{text!r} is no time from a second to a year; write it like 90s, 10m, 2h or 7d")
    return seconds


def size(size_bytes: float) -> str:
    for unit, scale in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return counted(round(size_bytes), "byte")


def endpoint(address: str, port: int | None) -> str:
    if not port:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
