"""The figures of docs/results.md. Name sections to run only those: papers, novelty."""

import sys
from statistics import mean, stdev

import polars as pl

import flowwarden
from benchmarks.common import WORK, data_folder, print_header, print_row
from flowwarden.evaluation.results import ATTACK_VIEW
from flowwarden.methods import make_method
from flowwarden.run.training import fit_classifier, read_examples

NSL, NSL_TEST = "nsl-kdd/KDDTrain+.txt.gz", "nsl-kdd/KDDTest+.txt.gz"
CIC_2017, CIC_2018 = "cicids2017", "cse-cic-ids2018"
RUNS = [
    ("fcm-ae", CIC_2018, CIC_2017),
    ("kmeans-dbn", CIC_2018, CIC_2017),
    ("enhanced-id3", CIC_2017, CIC_2018),
    ("self-taught", CIC_2017, CIC_2018),
    ("lkm-fuzzy", NSL, NSL_TEST),
    ("lkm-fuzzy", "kddcup99", None),
    ("flibcm-maxout", NSL, NSL_TEST),
]
SHOWN = ["accuracy", "class_accuracy", "sensitivity", "specificity", "f_measure"]


def papers(folder):
    tables = []
    for method, train, test in RUNS:
        data = train.split("/")[0]
        sections = ["ablations", "hard-test"] if test else []
        table, _ = flowwarden.reproduce(
            method, folder / train, WORK / f"{method}-{data}", test=test and folder / test, sections=sections
        )
        tables.append(table.filter(view=ATTACK_VIEW).with_columns(data=pl.lit(data)))
    for (section,), rows in pl.concat(tables, how="vertical_relaxed").partition_by("section", as_dict=True).items():
        print(f"\n{section}\n")
        print_header("Model", "Trained on", *SHOWN)
        for row in rows.iter_rows(named=True):
            print_row(row["model"], row["data"], *(f"{row[name]:.2f} ± {row[name + '_sd']:.2f}" for name in SHOWN))


def novelty(folder):
    def spread(reports, name):
        values = [100 * report[name] for report in reports]
        return f"{mean(values):.2f} ± {stdev(values):.2f}"

    names = ["accuracy", "class_accuracy", "sensitivity", "fpr"]
    print_header("Trained on", "Tested on", "Budget", *names)
    for train in (NSL, CIC_2017, CIC_2018, f"{CIC_2017}-improved", f"{CIC_2018}-improved"):
        examples, _ = read_examples(folder / train)
        held = [fit_classifier(examples, "boost-novelty", make_method(random_state=seed), 0.2) for seed in range(3)]
        reports = [model.notes["holdout"] for model in held]
        print_row(train.split("/")[0], "its other 20%", 0.005, *(spread(reports, name) for name in names))
        for rate in (0.005, 0.01, 0.05) if train == NSL else ():
            estimators = [make_method(false_positive_rate=rate, random_state=seed) for seed in range(3)]
            reports = [
                flowwarden.evaluate(folder / NSL_TEST, fit_classifier(examples, "boost-novelty", one))
                for one in estimators
            ]
            print_row("nsl-kdd", "KDDTest+", rate, *(spread(reports, name) for name in names))


if __name__ == "__main__":
    for section in [globals()[name] for name in sys.argv[1:]] or [papers, novelty]:
        section(data_folder() / "benchmarks")
