"""When a flow's bytes were sent, as far as that was long after it began."""

import numpy as np

from flowwarden.ingest.conversations import LONG_RECORD_US, PROMPT_US, Conversations
from flowwarden.kernels import Array
from flowwarden.model.contact import HOUR_US
from flowwarden.model.flow import Increments

# A record that lasts more hours than this is spread over this many longer pieces.
_MAX_PIECES = 48


def increments(conversations: Conversations, openers: Array) -> Increments:
    late = conversations.late_records
    if (is_long := late["end_us"] - late["start_us"] > LONG_RECORD_US).any():
        late = np.concatenate([late[~is_long], _spread(late[is_long])])
        is_later = late["start_us"] - conversations.rows["start_us"][late["conversation"]] > PROMPT_US
        late = late[is_later & (late["bytes"] > 0)]
    is_sent = late["side"] == openers[late["conversation"]]
    sizes = np.where(is_sent, late["bytes"], 0), np.where(is_sent, 0, late["bytes"])
    return Increments(late["conversation"], late["start_us"], late["end_us"], *sizes)


def _spread(records: Array) -> Array:
    """A piece for each hour of the clock that a record touches, with bytes in proportion."""
    first_hour = records["start_us"] // HOUR_US
    hours = (records["end_us"] - 1) // HOUR_US - first_hour + 1
    hours_a_piece = -(-hours // _MAX_PIECES)
    counts = -(-hours // hours_a_piece)
    pieces, length_us = records.repeat(counts), hours_a_piece.repeat(counts) * HOUR_US
    place = np.arange(len(pieces)) - (counts.cumsum() - counts).repeat(counts)
    begin_us = first_hour.repeat(counts) * HOUR_US + place * length_us
    start_us, end_us = np.maximum(begin_us, pieces["start_us"]), np.minimum(begin_us + length_us, pieces["end_us"])
    size_bytes = _sent_by(pieces, end_us) - _sent_by(pieces, start_us)
    pieces["start_us"], pieces["end_us"], pieces["bytes"] = start_us, end_us, size_bytes
    return pieces


def _sent_by(records: Array, time_us: Array) -> Array:
    share = (time_us - records["start_us"]) / (records["end_us"] - records["start_us"])
    # A float cannot hold every size, so the whole is not rounded.
    part = (np.where(share < 1, share, 0) * records["bytes"]).astype(np.int64)
    return np.where(share < 1, np.minimum(part, records["bytes"]), records["bytes"])
