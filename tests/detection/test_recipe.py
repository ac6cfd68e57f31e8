import re
from pathlib import Path

import flowwarden
from flowwarden.config import Config
from tests.support import traffic
from tests.support.renderers import zeek
from tests.support.tables import source


def test_the_manuals_rule_works_alone_and_across_runs(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/architecture.md").read_text(), re.S)
    exec(code, names := {"__name__": __name__})
    monkeypatch.setattr(Config, "enabled_detectors", lambda config: [names["ManyPeers"]()])
    days = [traffic.sweep(), traffic.later(traffic.sweep(network="10.0.8"), 80_000)]
    (whole,) = flowwarden.detect(source(zeek(days[0] + days[1])))
    assert whole.summary == "10.0.0.9 contacted 120 hosts in 22 hours."
    assert [list(flowwarden.detect(source(zeek(day)), state=tmp_path)) for day in days][-1] == [whole]
