"""The kernel that scores every kind of tree."""

import numpy as np

from flowwarden.kernels import Array, kernel

BLOCK_ROWS = 128
# Stepping a block of rows through a tree's nodes in turn has no branches, and so runs in vector registers.
# That beats following each row's path for about this many nodes, which are the most visited ones.
SWEPT_NODES = 64


@kernel
def add_leaves(
    rows: Array,
    used_columns: Array,
    trees: Array,
    nodes: Array,
    thresholds: Array,
    leaves: Array,
    block: Array,
    places: Array,
    block_sums: Array,
    sums: Array,
) -> None:
    """Fill `sums` with each row's leaf values, summed over the trees.

    A tree is (root, first node, end of nodes, first output), and a node is (column of `block`, left, right).
    A place below zero is the complement of a leaf's number. `block`, `places` and `block_sums` are scratch space.
    """
    for begin in range(0, len(rows), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(rows) - begin)
        for row in range(count):
            for column in range(len(used_columns)):
                value = rows[np.uint64(begin + row), np.uint32(used_columns[column])]
                block[column, row] = value if value == value else 0
        for output in range(len(block_sums)):
            for row in range(count):
                block_sums[output, row] = 0
        for tree in range(len(trees)):
            root, first, end, first_output = trees[tree, 0], trees[tree, 1], trees[tree, 2], trees[tree, 3]
            for row in range(count):
                places[row] = root
            swept_end = min(end, first + SWEPT_NODES)
            for node in range(first, swept_end, 2):
                # Two nodes a pass halve the traffic to `places`. An odd node out is visited twice, harmlessly.
                one, two = np.int32(node), np.int32(min(node + 1, swept_end - 1))
                values_1, threshold_1, left_1, right_1 = (
                    block[nodes[one, 0]],
                    thresholds[one],
                    nodes[one, 1],
                    nodes[one, 2],
                )
                values_2, threshold_2, left_2, right_2 = (
                    block[nodes[two, 0]],
                    thresholds[two],
                    nodes[two, 1],
                    nodes[two, 2],
                )
                for row in range(count):
                    place = places[row]
                    child_1 = left_1 if values_1[row] <= threshold_1 else right_1
                    child_2 = left_2 if values_2[row] <= threshold_2 else right_2
                    place = child_1 if place == one else place
                    places[row] = child_2 if place == two else place
            if swept_end < end:
                for row in range(count):
                    place = places[row]
                    while place >= 0:
                        at = np.uint32(place)
                        place = nodes[at, 1] if block[np.uint32(nodes[at, 0]), row] <= thresholds[at] else nodes[at, 2]
                    places[row] = place
            for output in range(len(leaves)):
                values, totals = leaves[output], block_sums[first_output + output]
                for row in range(count):
                    totals[row] += values[np.uint32(~places[row])]
        for row in range(count):
            for output in range(len(block_sums)):
                sums[begin + row, output] = block_sums[output, row]
