"""From the text that begins with addresses to ranges of them."""

from collections import Counter

import polars as pl

from flowwarden.context.address_lists.layout import OTHER_ADDRESSES
from flowwarden.context.address_lists.spelling import ADDRESS, IPV4, IPV6, refuse
from flowwarden.model import addresses
from flowwarden.model.addresses import AddressSet, is_ipv4, literal, parse_addresses, to_number
from flowwarden.model.locality import NOT_HOSTS

# Feeds sometimes hold a default route or the like, which would list everything. No one holds more than these.
WIDEST_IPV4_BITS, WIDEST_IPV6_BITS = 8, 16
_LOOPBACK = AddressSet.of(["127.0.0.0/8"])
_FIRST_IPV6 = to_number("100::")
# Two bare addresses are a range if they are the ends of a block: one too large to be chance, but not vast.
_SMALLEST_BLOCK, _LARGEST_IPV4_BLOCK = 16, 2**16
_SEPARATOR = r"[\s,;|]"
_WORD = rf"\[?{ADDRESS}[^\s,;|]*"
_ENTRY = (
    rf"^(?:(?<ipv4>{IPV4})(?::[0-9]+)?|\[(?<bracketed>{ADDRESS})\](?::[0-9]+)?|(?<ipv6>{IPV6}))"
    rf"(?:(?<joint>[/~])(?<mask>[0-9.]+)|-(?<end>{ADDRESS})|-(?<last_octet>[0-9]{{1,3}}))?$"
)
_NO_ENTRY = "is no address, prefix or range"
_TEXT, _LOW, _HIGH = pl.col("text"), pl.col("low"), pl.col("high")


def is_too_wide() -> pl.Expr:
    widest = pl.when(is_ipv4(_LOW)).then(literal(2 ** (32 - WIDEST_IPV4_BITS)))
    return (_HIGH - _LOW).ge(widest.otherwise(literal(2 ** (128 - WIDEST_IPV6_BITS))))


def is_no_host() -> pl.Expr:
    """IPv6 below `_FIRST_IPV6` is reserved, and a prefix there could cover all of IPv4."""
    return NOT_HOSTS.holds(_LOW) | _LOOPBACK.holds(_LOW) | (~is_ipv4(_LOW) & _LOW.lt(literal(_FIRST_IPV6)))


def ranges_in(rows: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
    """`low` and `high` for each entry that begins a row's `text`. The rest of a row is a remark."""
    parts = _joined(_TEXT).str.extract_groups(rf"^(?<words>{_WORD}(?:{_SEPARATOR}+{_WORD})*)(?<remark>.*)")
    rows = rows.with_columns(parts.alias("parts")).unnest("parts")
    remark = pl.col("remark")
    refuse(rows, pl.col("words").is_null(), _NO_ENTRY)
    refuse(rows, remark.str.contains(r"^ +- *[0-9.]*$"), "may be a range; write its end as a whole address")
    left_out[OTHER_ADDRESSES] += int(rows["remark"].str.count_matches(IPV4).sum())
    words = rows.select(
        "line", "text", word=pl.col("words").str.extract_all(r"[^\s,;|]+"), has_remark=remark.str.contains(r"\w")
    )
    entries = _parsed(words.with_columns(count=pl.col("word").list.len()).explode("word"))
    several = entries.filter(pl.col("count") > 1)
    return pl.concat([entries.filter(count=1).select("low", "high"), _of_several(several)])


def _joined(text: pl.Expr) -> pl.Expr:
    """Makes one word of each range, and of each address with its mask, which then follows a `~`."""
    # No host's address begins as a netmask or Cisco's wildcard does.
    mask = r"255(?:\.[0-9]+){3}|0\.(?:0\.0\.0*[1-9][0-9]*|[0-9]+\.[0-9]+\.255)"
    return (
        text.str.replace_all("""^=|["']""", "")
        .str.strip_chars()
        .str.replace_all(rf"(?:\s*(?:-+|\.\.+|~)\s*|\s+to\s+)({ADDRESS})", "-$1")
        .str.replace_all(r"\s+/\s*([0-9])|/\s+([0-9])", "/$1$2")
        .str.replace_all(rf"\s+(?:net)?mask\s+([0-9])|{_SEPARATOR}+({mask})\b", "~$1$2")
        .str.replace_all(r"\.\*\.\*(\s|$|[,;|])", ".0.0/16$1")
        .str.replace_all(r"\.\*(\s|$|[,;|])", ".0/24$1")
    )


def _parsed(words: pl.DataFrame) -> pl.DataFrame:
    c = pl.col
    entries = words.with_columns(c("word").str.extract_groups(_ENTRY)).unnest("word")
    entries = entries.with_columns(first=pl.coalesce("ipv4", "bracketed", "ipv6"))
    entries = entries.with_columns(end=pl.coalesce("end", c("ipv4").str.replace("[0-9]+$", "") + c("last_octet")))
    is_dotted = ~c("first").str.contains(":", literal=True)
    host_bits = pl.when(is_dotted).then(_spans(32)).otherwise(_spans(128))
    entries = entries.with_columns(
        address=parse_addresses(entries["first"]),
        last=parse_addresses(entries["end"]),
        span=pl.when(c("mask").is_null()).then(literal(0)).otherwise(host_bits),
    )
    is_unread = c("address").is_null() | c("span").is_null() | (c("end").is_not_null() & c("last").is_null())
    refuse(entries, is_unread, _NO_ENTRY)
    refuse(entries, c("last") < c("address"), "is a range that ends before it begins")
    refuse(entries, is_ipv4(c("last")) != is_ipv4(c("address")), "is a range from IPv4 to IPv6")
    top = c("address") | c("span")
    entries = entries.with_columns(low=top - c("span"), high=pl.coalesce("last", top))
    refuse(
        entries,
        (c("joint") == "~") & (c("address") != _LOW),
        "may be one host or its whole network; leave out the mask, or give the network's first address",
    )
    return entries.select("line", "text", "count", "has_remark", "low", "high")


def _spans(width_bits: int) -> pl.Expr:
    """A network's last address less its first, from a prefix length, a netmask or a wildcard."""
    spans = {str(bits): 2 ** (width_bits - bits) - 1 for bits in range(width_bits + 1)}
    if width_bits == 32:
        # 0.0.0.0 and 255.255.255.255 are both. They are read as the one host, which lists less.
        for span in sorted(spans.values(), reverse=True):
            spans |= {addresses.to_text(addresses.IPV4_BASE + bits): span for bits in (span, 2**32 - 1 - span)}
    values = pl.Series(list(spans.values()), dtype=addresses.ADDRESS)
    return pl.col("mask").replace_strict(list(spans), values, default=None, return_dtype=addresses.ADDRESS)


def _of_several(entries: pl.DataFrame) -> pl.DataFrame:
    """Two bare addresses on a line may be a range's ends or two hosts. The file's lines must agree on which."""
    lines = entries.group_by("line", maintain_order=True).agg(
        pl.first("text", "count", "has_remark", "low"), pl.last("high"), are_bare=_LOW.eq(_HIGH).all()
    )
    is_pair = (pl.col("count") == 2) & pl.col("are_bare")
    rises = _LOW.le(_HIGH) & (is_ipv4(_LOW) == is_ipv4(_HIGH))
    span, octet = _HIGH - _LOW, literal(255)
    is_prefix = ((span & (span + literal(1))) == literal(0)) & ((_LOW & span) == literal(0))
    is_whole_24s = ((_LOW & octet) == literal(0)) & ((_HIGH & octet) == octet) & ~is_no_host()
    is_block = rises & ((is_prefix & (span >= literal(_SMALLEST_BLOCK - 1))) | is_whole_24s)
    is_block &= ~is_ipv4(_LOW) | (span < literal(_LARGEST_IPV4_BLOCK))
    lines = lines.with_columns(is_block=is_pair & is_block, is_pair=is_pair)
    is_pair, is_block = pl.col("is_pair"), pl.col("is_block")
    # Neighbours are the same either way.
    could_be_range = is_pair & rises & ~is_too_wide() & ~is_no_host()
    lines = lines.with_columns(is_same=could_be_range & (span <= literal(1)), are_hosts=~could_be_range & ~is_block)
    unclear = "may be a range or two hosts; write a range as FIRST-LAST, or give each host its own line"
    if lines["is_block"].any() or not lines["are_hosts"].any():
        refuse(lines, is_pair & ~is_block & ~pl.col("is_same"), unclear)
    refuse(
        lines,
        ~is_block & ~pl.col("is_same") & (pl.col("has_remark") | (is_pair & _TEXT.str.contains(r"; +\S"))),
        "has several addresses, of which some may be remarks; put # before a remark, or head the columns",
    )
    blocks = lines.filter(is_block)
    return pl.concat([blocks.select("low", "high"), entries.join(blocks, on="line", how="anti").select("low", "high")])
