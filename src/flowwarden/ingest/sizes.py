"""What counts of packets and bytes show, as `model.outcome` has it for columns. An unknown count shows nothing."""

from flowwarden.kernels import step
from flowwarden.model.headers import BARE_TCP_HEADER_BYTES, MAX_TCP_HEADER_BYTES, SYN_HEADER_BYTES


@step
def only_resets(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets > 0) & (size_bytes >= 0) & (size_bytes <= packets * (ip_header_bytes + BARE_TCP_HEADER_BYTES))


@step
def carries_payload(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets >= 0) & (size_bytes > packets * (ip_header_bytes + SYN_HEADER_BYTES))


@step
def outgrows_any_header(packets: int, size_bytes: int, ip_header_bytes: int) -> bool:
    return (packets >= 0) & (size_bytes > packets * (ip_header_bytes + MAX_TCP_HEADER_BYTES))
