"""How long the six published methods take to train and to score, on KDDTrain+ and on ten times its rows.

With the argument `quick`, training on the larger set is left out.
"""

import sys
import time

import numpy as np

from benchmarks.common import data_folder, print_header, print_row
from flowwarden.evaluation.papers import PAPERS
from flowwarden.methods import make_method
from flowwarden.run.training import fit_classifier, read_examples


def seconds(work):
    begin = time.perf_counter()
    result = work()
    return time.perf_counter() - begin, result


if __name__ == "__main__":
    examples, _ = read_examples(data_folder() / "benchmarks/nsl-kdd/KDDTrain+.txt.gz")
    # The copies' measurements are jittered by up to a tenth, so that they are not duplicates.
    tenfold, labels = np.tile(examples.rows, (10, 1)), np.tile(examples.families, 10)
    measured = [at for at, name in enumerate(examples.space.names) if "bytes" in name or "count" in name]
    tenfold[:, measured] *= np.random.default_rng(0).uniform(0.9, 1.1, (len(tenfold), len(measured)))
    print_header("Method", "Training, s", "With 10 times the rows, s", "Rows scored a second")
    for name in PAPERS:
        training_s, model = seconds(lambda name=name: fit_classifier(examples, name, make_method(name)))
        scoring_s = min(seconds(lambda model=model: model.classify(tenfold))[0] for _ in range(2))
        tenfold_s = (
            float("nan")
            if "quick" in sys.argv
            else seconds(lambda name=name: make_method(name).fit(tenfold, labels))[0]
        )
        print_row(name, f"{training_s:.0f}", f"{tenfold_s:.0f}", f"{round(len(tenfold) / scoring_s, -4):,.0f}")
