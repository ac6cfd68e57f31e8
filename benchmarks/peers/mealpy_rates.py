"""mealpy's evaluations a second on the sphere function, as JSON."""

import json
import sys
import time

import numpy as np
from mealpy import GA, GWO, MFO, PSO, SLO, SMO, SPBO, WCA, WOA, FloatVar

dimensions, agents, evaluations = map(int, sys.argv[1:])
KINDS = {
    "spider-monkey": SMO.DevSMO, "sea-lion": SLO.OriginalSLO, "grey-wolf": GWO.OriginalGWO, "whale": WOA.OriginalWOA,
    "moth-flame": MFO.OriginalMFO, "water-cycle": WCA.OriginalWCA, "student-psychology": SPBO.OriginalSPBO,
    "pso": PSO.OriginalPSO, "genetic": GA.BaseGA,
}  # fmt: skip


def rate(kind):
    calls = []

    def sphere(point):
        calls.append(None)
        return np.square(point - 1.0).sum()

    problem = {"obj_func": sphere, "bounds": FloatVar([-100] * dimensions, [100] * dimensions), "log_to": None}
    begin = time.perf_counter()
    kind(epoch=evaluations // agents, pop_size=agents).solve(problem, termination={"max_fe": evaluations}, seed=0)
    return len(calls) / (time.perf_counter() - begin)


print(json.dumps({name: max(rate(kind) for _ in range(2)) for name, kind in KINDS.items()}))
