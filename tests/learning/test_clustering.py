import tracemalloc

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, homogeneity_score

from flowwarden.learning.clustering.flibcm import Flibcm
from flowwarden.learning.clustering.fuzzy import ClusterMergingPoint, FuzzyCMeans
from flowwarden.learning.clustering.kmeans import SwarmKMeans
from flowwarden.learning.clustering.leaders import LeaderKernelKMeans, SimilarityGroups

ROWS, BLOBS = make_blobs(600, centers=8 * np.eye(3), random_state=0)


@pytest.mark.parametrize("kind", [FuzzyCMeans, SwarmKMeans, LeaderKernelKMeans, Flibcm])
def test_blobs_are_found(kind):
    fitted = kind(n_clusters=3).fit(ROWS[:400])
    assert adjusted_rand_score(BLOBS[:400], fitted.labels_) > 0.9
    assert adjusted_rand_score(BLOBS[400:], fitted.predict(ROWS[400:])) > 0.95


@pytest.mark.parametrize(
    "kind", [FuzzyCMeans, SwarmKMeans, LeaderKernelKMeans, Flibcm, ClusterMergingPoint, SimilarityGroups]
)
def test_memory_is_not_quadratic_and_equal_rows_do_no_harm(kind):
    rows = np.random.default_rng(0).random((30_000, 4))
    tracemalloc.start()
    kind().fit(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 60 * 2**20
    assert len(set(kind().fit(np.ones((50, 3))).predict(np.ones((5, 3))))) == 1


def test_fuzzy_centres_are_the_fixed_point_of_their_memberships():
    fitted = FuzzyCMeans(n_clusters=3).fit(ROWS)
    closeness = 1 / np.square(ROWS[:, None] - fitted.cluster_centers_).sum(axis=2)
    shares = closeness / closeness.sum(axis=1, keepdims=True)
    assert fitted.predict_memberships(ROWS) == pytest.approx(shares, abs=1e-3)
    assert (shares**2).T @ ROWS / (shares**2).sum(axis=0)[:, None] == pytest.approx(fitted.cluster_centers_, abs=1e-2)


def test_the_merging_point_moves_only_unsure_rows():
    fitted = ClusterMergingPoint().fit(ROWS)
    closeness = 1 / np.square(ROWS[:, None] - fitted.stage_.centres).sum(axis=2)
    sure = closeness.max(axis=1) / closeness.sum(axis=1) >= 0.84
    assert np.array_equal(fitted.labels_ < 2, sure) and 0 < sure.mean() < 1
    assert homogeneity_score(BLOBS, fitted.labels_) > 0.8
