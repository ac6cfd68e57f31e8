"""Numbers as a tired person reads them."""


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    for unit, length_s in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length_s:
            return f"{round(seconds / length_s)} {unit}"
    return counted(max(round(seconds), 1), "second")


def size(size_bytes: float) -> str:
    for unit, scale in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return counted(round(size_bytes), "byte")


def endpoint(address: str, port: int | None) -> str:
    if not port:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
