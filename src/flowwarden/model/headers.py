"""The sizes of packets' headers, from which counts of bytes show whether there was payload."""

ETHERNET_HEADER_BYTES, IPV4_HEADER_BYTES, IPV6_HEADER_BYTES, UDP_HEADER_BYTES = 14, 20, 40, 8
# TCP's: with no options, with the usual ones, with those of a usual SYN, and with all that fit.
BARE_TCP_HEADER_BYTES, USUAL_TCP_HEADER_BYTES, SYN_HEADER_BYTES, MAX_TCP_HEADER_BYTES = 20, 32, 44, 60
