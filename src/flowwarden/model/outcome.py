"""What became of an attempt to connect, worked out the same way for every source."""

import polars as pl

from flowwarden.model.addresses import is_ipv4
from flowwarden.model.flow import ICMP, ICMPV6, OUTCOME, TCP, UDP
from flowwarden.model.headers import (
    BARE_TCP_HEADER_BYTES,
    ETHERNET_HEADER_BYTES,
    IPV4_HEADER_BYTES,
    IPV6_HEADER_BYTES,
    MAX_TCP_HEADER_BYTES,
    SYN_HEADER_BYTES,
    UDP_HEADER_BYTES,
    USUAL_TCP_HEADER_BYTES,
)

FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
FIRST_UNPRIVILEGED_PORT, FIRST_EPHEMERAL_PORT = 1024, 32768
# Echo, timestamp, information and mask requests; ICMPv6 echo. Other types answer or announce.
ICMP_REQUESTS, ICMPV6_REQUESTS = [8, 13, 15, 17], [128]

_protocol = pl.col("protocol")
is_icmp = (_protocol == ICMP) | (_protocol == ICMPV6)
# Sources put ICMP's type and code where the ports go.
ports_without_icmp_codes = pl.when(is_icmp).then(0).otherwise(pl.col("src_port", "dst_port")).name.keep()


def outcome(name: str) -> pl.Expr:
    return pl.lit(name, dtype=OUTCOME)


def has(flags: pl.Expr, flag: int) -> pl.Expr:
    return (flags & flag) != 0


def ip_header_bytes(address: pl.Expr) -> pl.Expr:
    return pl.when(is_ipv4(address)).then(IPV4_HEADER_BYTES).otherwise(IPV6_HEADER_BYTES)


def only_resets(packets: pl.Expr, size_bytes: pl.Expr, ip_header: pl.Expr) -> pl.Expr:
    """Every packet was a bare TCP header, as a reset is."""
    return (packets > 0) & (size_bytes <= packets * (ip_header + BARE_TCP_HEADER_BYTES))


def continues_connection(protocol: pl.Expr, flags: pl.Expr) -> pl.Expr:
    """Whether a one-way record cannot be its connection's first."""
    return (protocol == TCP) & (flags & SYN == 0)


def carries_payload(packets: pl.Expr, size_bytes: pl.Expr, ip_header: pl.Expr) -> pl.Expr:
    """More bytes than headers could account for, even if each packet were a SYN full of options."""
    return size_bytes > packets * (ip_header + SYN_HEADER_BYTES)


def outgrows_any_header(packets: pl.Expr, size_bytes: pl.Expr, ip_header: pl.Expr) -> pl.Expr:
    """Stricter than `carries_payload`: some scanners fill a SYN with all the options that TCP allows."""
    return size_bytes > packets * (ip_header + MAX_TCP_HEADER_BYTES)


def without_ethernet(frame_bytes: pl.Expr, packets: pl.Expr) -> pl.Expr:
    """IP-layer bytes, for a source that counts whole frames."""
    return (frame_bytes - ETHERNET_HEADER_BYTES * packets).clip(0)


def header_bytes(packets: pl.Expr, ip_header: pl.Expr) -> pl.Expr:
    """The usual share of headers in `packets`, to convert between payload and IP-layer bytes."""
    transport = pl.when(_protocol == TCP).then(USUAL_TCP_HEADER_BYTES)
    return packets * (ip_header + transport.otherwise(UDP_HEADER_BYTES))


def looks_like_reply() -> pl.Expr:
    """From a service port to a client port: the late end of something that we did not see open."""
    return (pl.col("src_port") < FIRST_UNPRIVILEGED_PORT) & (pl.col("dst_port") >= FIRST_UNPRIVILEGED_PORT)


def outcome_from_flags(
    src_flags: pl.Expr, dst_flags: pl.Expr, replied: pl.Expr, icmp_type: pl.Expr | None = None
) -> pl.Expr:
    """The outcome, given each side's TCP flags OR-ed together and whether `dst` sent anything."""
    tcp = tcp_outcome(src_flags, dst_flags, replied)
    return pl.when(_protocol == TCP).then(tcp).otherwise(connectionless_outcome(replied, icmp_type))


def tcp_outcome(src_flags: pl.Expr, dst_flags: pl.Expr, replied: pl.Expr) -> pl.Expr:
    return (
        pl.when(has(src_flags, SYN))
        .then(
            # A closed port resets whatever comes, be it a SYN-ACK or a SYN with payload.
            pl.when(has(dst_flags, RST) & ~has(dst_flags, SYN | PSH | FIN))
            .then(outcome("refused"))
            # With no reply and no more to come, this is a stray SYN-ACK.
            .when(~replied, has(src_flags, ACK) & ~has(src_flags, PSH | FIN | RST))
            .then(outcome("midstream"))
            # The opener's own ACK shows an answer even where the sensor sees one direction only.
            .when(has(dst_flags, SYN) | (has(src_flags, ACK) & ~has(src_flags, RST)) | has(src_flags, PSH))
            .then(outcome("answered"))
            .when(replied)
            .then(outcome("answered"))
            .otherwise(outcome("unanswered"))
        )
        # FIN, null and Xmas probes lack the ACK that every packet of a real connection has.
        .when(~has(src_flags, ACK | RST) & ~has(dst_flags, SYN) & (has(src_flags, FIN) | has(dst_flags, RST)))
        .then(pl.when(replied).then(outcome("refused")).otherwise(outcome("unanswered")))
        .otherwise(outcome("midstream"))
    )


def completed_handshake(src_flags: pl.Expr, dst_flags: pl.Expr, proven: pl.Expr | bool = False) -> pl.Expr:
    """Anyone can forge a SYN and an ACK. A server sends data or closes only if the ACK was right."""
    exchanged = (_protocol == TCP) & has(src_flags, SYN) & has(dst_flags, SYN) & has(src_flags, ACK)
    return exchanged & (has(dst_flags, PSH | FIN) | proven)


def connectionless_outcome(replied: pl.Expr, icmp_type: pl.Expr | None = None) -> pl.Expr:
    unasked = (_protocol == UDP) & looks_like_reply()
    if icmp_type is not None:
        # Zeek calls both versions "icmp", and their request types do not collide with any other type.
        unasked |= is_icmp & ~icmp_type.is_in(ICMP_REQUESTS + ICMPV6_REQUESTS)
    return (
        pl.when(replied)
        .then(outcome("answered"))
        .when(unasked)
        .then(outcome("midstream"))
        .otherwise(outcome("unanswered"))
    )


def outcome_from_counts() -> pl.Expr:
    """The outcome where the source has no TCP flags, only each side's packets and bytes."""
    sent, received = pl.col("src_packets"), pl.col("dst_packets")
    ip_header = ip_header_bytes(pl.col("src_ip"))
    spoke = outgrows_any_header(sent, pl.col("src_bytes"), ip_header)
    tcp = (
        pl.when(only_resets(received, pl.col("dst_bytes"), ip_header))
        .then(pl.when(spoke).then(outcome("midstream")).otherwise(outcome("refused")))
        .when(received > 0)
        .then(outcome("answered"))
        .when(spoke | looks_like_reply())
        .then(outcome("midstream"))
        .otherwise(outcome("unanswered"))
    )
    return (
        pl.when(sent == 0)
        .then(outcome("midstream"))
        .when(_protocol == TCP)
        .then(tcp)
        .otherwise(connectionless_outcome(received > 0))
    )
