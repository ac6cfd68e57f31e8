"""What counts of packets and bytes show, as `model.outcome` has it for columns. An unknown count shows nothing."""

from flowwarden.kernels import step

# A TCP header that is bare, that has the options of a usual SYN, and that has all that TCP allows.
_BARE_HEADER_BYTES, _SYN_HEADER_BYTES, _MAX_HEADER_BYTES = 20, 44, 60


@step
def only_resets(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets > 0) & (size_bytes >= 0) & (size_bytes <= packets * (ip_header_bytes + _BARE_HEADER_BYTES))


@step
def carries_payload(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets >= 0) & (size_bytes > packets * (ip_header_bytes + _SYN_HEADER_BYTES))


@step
def outgrows_any_header(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets >= 0) & (size_bytes > packets * (ip_header_bytes + _MAX_HEADER_BYTES))
