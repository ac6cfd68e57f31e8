"""What must be known across pairs of hosts. A service is recognised in one pair, and then known in all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowwarden.ingest.conversations import Conversations
from flowwarden.ingest.initiator import serving_endpoints
from flowwarden.ingest.interfaces import PEERS, own_addresses, peer_counts
from flowwarden.ingest.resolution import STAMPS, stamp_counts, windows
from flowwarden.ingest.words import word_set
from flowwarden.kernels import Array


class Conclusions(NamedTuple):
    # Tables of words.
    serving: Array
    own: Array
    # As `resolution.windows` gives them.
    windows: tuple[Array, Array]


@dataclass(frozen=True)
class Survey:
    """It holds hashes and counts, each of one period, which mean the same in every process."""

    serving: Array
    peers: Array
    stamps: Array

    @classmethod
    def of(cls, conversations: Conversations) -> "Survey":
        return cls(serving_endpoints(conversations), peer_counts(conversations), stamp_counts(conversations))

    @classmethod
    def merged(cls, surveys: Sequence["Survey"]) -> "Survey":
        """No pair of hosts may be in two of them for one period."""
        return cls(
            _joined([one.serving for one in surveys], np.dtype(np.uint64)),
            _joined([one.peers for one in surveys], PEERS),
            _joined([one.stamps for one in surveys], STAMPS),
        )

    def conclusions(self) -> Conclusions:
        return Conclusions(word_set(np.unique(self.serving)), word_set(own_addresses(self.peers)), windows(self.stamps))


def _joined(arrays: list[Array], dtype: np.dtype) -> Array:
    return np.concatenate([np.empty(0, np.uint8), *(array.view(np.uint8) for array in arrays)]).view(dtype)
