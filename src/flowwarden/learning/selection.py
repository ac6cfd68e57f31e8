"""Preparing one partition of the rows: class-wise information gain, then oversampling. Spark runs this on executors."""

from typing import NamedTuple

import numpy as np

from flowwarden.learning.stage import Array

_BINS = 16


class Partition(NamedTuple):
    """Rows scaled to [0, 1]."""

    rows: Array
    classes: Array
    features_a_class: int
    least_class_share: float
    seed: int


class Prepared(NamedTuple):
    columns: Array
    added_rows: Array
    added_classes: Array


def _entropy(own: Array, total: Array) -> Array:
    share = np.clip(own / np.maximum(total, 1), 1e-12, 1 - 1e-12)
    return -(share * np.log2(share) + (1 - share) * np.log2(1 - share))


def information_gain(rows: Array, classes: Array) -> Array:
    """As (class present, feature): what a feature's bin tells about that class against the rest, in bits."""
    codes = np.unique(classes, return_inverse=True)[1]
    count = codes.max() + 1
    bins = np.ceil(rows.T * (_BINS - 1)).astype(np.uint8)  # zero has a bin to itself
    tables = np.array([np.bincount(codes * _BINS + column, minlength=count * _BINS) for column in bins])
    tables = tables.reshape(len(bins), count, _BINS)
    in_bin = tables.sum(axis=1, keepdims=True)
    left = (in_bin * _entropy(tables, in_bin)).sum(axis=2) / len(rows)
    return (_entropy(np.bincount(codes), np.array(len(rows))) - left).T


def prepare(part: Partition) -> Prepared:
    gains, random = information_gain(part.rows, part.classes), np.random.default_rng(part.seed)
    best = np.argsort(-gains, axis=1, kind="stable")[:, : part.features_a_class]
    columns = np.unique(best[np.take_along_axis(gains, best, axis=1) > 1e-9])
    # A rare class is filled up with points a little way from one of its rows towards another.
    present, sizes = np.unique(part.classes, return_counts=True)
    added = [part.rows[:0]]
    lacking = np.clip(int(part.least_class_share * len(part.rows)) - sizes, 0, 20 * sizes)
    for value, count in zip(present, lacking, strict=True):
        one, other = part.rows[random.choice(np.flatnonzero(part.classes == value), (2, count))]
        added.append(one + 0.1 * random.random((count, 1), np.float32) * (other - one))
    return Prepared(columns, np.concatenate(added), np.repeat(present, lacking))
