"""Which of a user's class labels means that there is no attack."""

import re
from collections.abc import Sequence
from typing import Any

from flowwarden.model.labels import ATTACK_WORDS, BENIGN, family_of, words_of


def says_benign(label: Any) -> bool:
    return family_of(str(label)) == BENIGN


def benign_class(labels: Sequence[Any]) -> int | None:
    """Its position among these distinct labels. None unless they single one out."""
    texts = [str(label).strip().removesuffix(".0") for label in labels]
    # As scikit-learn's outlier detectors have it.
    if sorted(texts) == ["-1", "1"]:
        return texts.index("1")
    named = [at for at, text in enumerate(texts) if says_benign(text)]
    # The corrected CIC tables have benign attempts beside BENIGN.
    named = [at for at in named if words_of(texts[at]) == BENIGN] or named
    if not named and len(texts) == 2:
        named = [at for at, other in enumerate(reversed(texts)) if re.fullmatch(ATTACK_WORDS, words_of(other))]
    return named[0] if len(named) == 1 else None
