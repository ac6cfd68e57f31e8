"""A list's file to the set that it names, with an account of what was left out."""

import logging
from collections import Counter

from flowwarden.context.address_lists.entries import (
    WIDEST_IPV4_BITS,
    WIDEST_IPV6_BITS,
    is_no_host,
    is_too_wide,
    ranges_in,
)
from flowwarden.context.address_lists.layout import listing_texts
from flowwarden.errors import FlowwardenError
from flowwarden.files import read_text
from flowwarden.model.addresses import AddressSet

_log = logging.getLogger("flowwarden")


def read_address_list(path: str) -> AddressSet:
    text, left_out = read_text(path, "the address list"), Counter[str]()
    try:
        ranges = ranges_in(listing_texts(text, left_out), left_out)
    except FlowwardenError as error:
        raise FlowwardenError(f"{path}, {error}") from None
    for reason, is_unfit in {
        f"wider than /{WIDEST_IPV4_BITS} (IPv6: /{WIDEST_IPV6_BITS})": is_too_wide(),
        "multicast, loopback or reserved": is_no_host(),
    }.items():
        kept = ranges.filter(~is_unfit)
        ranges, left_out[reason] = kept, len(ranges) - len(kept)
    account = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
    if ranges.is_empty():
        cause = f"has no usable entry (left out: {account})" if account else "is empty"
        raise FlowwardenError(f"{path}: the address list {cause}; give addresses, prefixes or ranges")
    if account:
        _log.info(f"{path}: entries used: {len(ranges):,}. Left out: {account}.")
    return AddressSet(ranges.sort("low").iter_rows())
