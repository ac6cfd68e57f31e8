"""A run that leaves alerts unsent says so, and the next one sends them."""

import pytest

from tests.support import renderers, traffic


@pytest.mark.parametrize("run", [["detect"], ["watch", "--once"]])
def test_unsent_alerts_give_status_3_until_they_are_sent(command, tmp_path, run):
    (log := tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.guessing()))
    (config := tmp_path / "c.toml").write_text(f"[[outputs.file]]\npath = '{tmp_path}/later/sent'")
    arguments = [*run, log, "--state", tmp_path / "state", "--config", config]
    failed = command(*arguments)
    assert failed.status == 3 and failed.err.count("1 alert not sent to file") == 1
    assert command("health", "--state", tmp_path / "state").status == 1
    (tmp_path / "later").mkdir()
    assert command(*arguments).status == command("health", "--state", tmp_path / "state").status == 0
    assert len((tmp_path / "later/sent").read_text().splitlines()) == 1
