"""A model's measures for a person."""

from typing import Any

from flowwarden.outputs.text import printable

_HEADINGS = {
    "accuracy": "accuracy", "sensitivity": "sensitivity", "specificity": "specificity", "precision": "precision",
    "f_measure": "F", "mcc": "MCC", "npv": "NPV", "fpr": "FPR", "fnr": "FNR", "fdr": "FDR",
}  # fmt: skip


def measures_text(report: dict[str, Any]) -> str:
    rows = {
        "attack or benign": report,
        **{f"  {printable(name)}": measures for name, measures in report["classes"].items()},
        "attack class mean": report["attack_class_mean"],
    }
    widths = {name: max(len(heading), 6) for name, heading in _HEADINGS.items()}
    lines = [f"{'percent':<18} {'rows':>9} " + " ".join(f"{_HEADINGS[name]:>{widths[name]}}" for name in widths)]
    for title, measures in rows.items():
        cells = [
            f"{'-' if measures[name] is None else f'{measures[name] * 100:.2f}':>{widths[name]}}" for name in widths
        ]
        count = f"{measures['rows']:,}" if "rows" in measures else ""
        lines.append(f"{title:<18} {count:>9} " + " ".join(cells))
    lines.append(f"The exact class is right for {report['class_accuracy']:.2%} of rows.")
    return "\n".join(lines) + "\n"
