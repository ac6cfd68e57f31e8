"""Student Psychology Based Optimization (Das, Mukherjee and Das, 2020)."""

import numpy as np

from flowwarden.learning.optimisers.search import Search


def student_psychology(search: Search) -> None:
    """One subject, or coordinate, at a time; so one round costs agents times dimensions."""
    points, costs = search.first_population()
    students = np.arange(search.agents)
    while True:
        efforts, more_efforts, draws = search.random.random((3, search.dimensions, search.agents))
        for subject, (effort, more, kinds) in enumerate(
            zip(efforts, more_efforts, (draws * 4).astype(np.intp), strict=True)
        ):
            marks, top, top_student = points[:, subject], search.best[subject], costs.argmin()
            to_top, to_mean = effort * (top - marks), marks.sum() / search.agents - marks
            moves = np.array(
                [
                    top + to_top,
                    marks + to_top - more * to_mean,
                    marks + effort * to_mean,
                    search.low[subject] + effort * search.width[subject],
                ]
            )
            trials = points.copy()
            trials[:, subject] = moves[kinds, students]
            rival, sign = marks[int(more[top_student] * search.agents)], 1 if kinds[top_student] % 2 else -1
            trials[top_student, subject] = marks[top_student] + sign * effort[top_student] * (
                marks[top_student] - rival
            )
            search.keep_better(points, costs, trials)
