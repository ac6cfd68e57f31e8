import polars as pl

from flowwarden.evaluation.experiment import plan
from flowwarden.evaluation.papers import PAPERS
from flowwarden.methods import make_method
from tests.support.tables import kdd


def test_a_quick_run_writes_tables_and_plots_and_resumes(command, tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd(900))
    (tmp_path / "b.txt").write_bytes(kdd(seed=1))
    arguments = [
        "reproduce",
        "lkm-fuzzy",
        tmp_path / "a.txt",
        "--test",
        tmp_path / "b.txt",
        "-o",
        tmp_path / "out",
        "--quick",
        "--max-rows",
        500,
    ]
    assert command(*arguments).status == 0
    first = pl.read_csv(tmp_path / "out/results.csv")
    assert set(first["section"]) == {"presets", "ablations", "hard-test", "shares", "clusters", "sizes"}
    assert set(first.filter(section="presets")["model"]) == {"the paper", "lkm-fuzzy tuned", "lkm-fuzzy published"}
    assert set(first.filter(section="shares")["level"]) == {60, 70, 80, 90}
    assert "sampling within each class" in (tmp_path / "out/results.md").read_text()
    assert {"confusion", "convergence", "cluster-scatter", "feature-importance", "measures-shares"} <= {
        path.stem for path in (tmp_path / "out").glob("*.png")
    }

    journal = tmp_path / "out/trials.jsonl"
    journal.write_bytes(journal.read_bytes()[:-50])
    progress = [line for line in command(*arguments, "--only", "sizes").err.splitlines() if line.startswith("[")]
    assert sum("done before" not in line for line in progress) <= 1 < len(progress)
    assert (
        pl.read_csv(tmp_path / "out/results.csv")
        .filter(section="sizes")["accuracy"]
        .equals(first.filter(section="sizes")["accuracy"])
    )


def test_every_papers_trials_are_well_formed():
    for method, paper in PAPERS.items():
        trials = plan(method, paper, seeds=3, quick=False, rows=10**5, has_hard_test=False)
        assert all(make_method(trial.entry.method, trial.entry.preset, **trial.entry.settings) for trial in trials)
        assert any(trial.fold for trial in trials) == (paper.data == "CICIDS2017")
