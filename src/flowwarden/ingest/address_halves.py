"""An address as kernels have it: its upper and its lower 64 bits."""

import numpy as np

from flowwarden.kernels import step
from flowwarden.model.addresses import IPV4_BASE, network_range, parse_network
from flowwarden.model.locality import PRIVATE_NETWORKS

Halves = tuple[np.uint64, np.uint64]
_IPV4_PREFIX = np.uint64(IPV4_BASE >> 32)
# The halves of each private network's first address, and of its mask.
_PRIVATE = tuple(
    tuple(np.uint64(half) for number in (first, 2**128 - 1 - (last - first)) for half in divmod(number, 2**64))
    for first, last in (network_range(parse_network(text)) for text in PRIVATE_NETWORKS)
)


@step
def is_ipv4(address: Halves) -> bool:
    high, low = address
    return (high == 0) & (low >> np.uint64(32) == _IPV4_PREFIX)


@step
def is_private(address: Halves) -> bool:
    high, low = address
    is_within = False
    for network_high, network_low, mask_high, mask_low in _PRIVATE:
        is_within |= (high & mask_high == network_high) & (low & mask_low == network_low)
    return is_within
