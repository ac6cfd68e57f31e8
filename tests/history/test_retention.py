import pytest

from flowwarden.history.history import History
from flowwarden.history.tables import HistorySettings, Retention, Table
from tests.history.samples import DAY, commit, contacts, files_in

NOW_S = (DAY + 1000) * 86400


def filled(state, days, **settings):
    history = History(state, HistorySettings(**settings))
    for day in days:
        history.append(Table.CONTACTS, day, contacts(20, day))
    return history


def test_minutes_go_first_and_only_days_with_data_count(state, tmp_path):
    days = [DAY, DAY + 1, DAY + 50, DAY + 51, DAY + 900]
    history = filled(state, days, detail_days=2, rollup_days=4)
    dropped = [(one.day, one.is_whole_day, one.is_early) for one in history.expire(NOW_S)]
    assert dropped == [(days[0], True, False), (days[1], False, False), (days[2], False, False)]
    assert history.expire(NOW_S) == []
    commit(state, history)
    history = History(state)
    assert (history.days(Table.CONTACTS), history.days(Table.EDGE_DAYS)) == (days[3:], days[1:])
    assert list(filter(history.has_expired, days)) == days[1:3]
    assert len(files_in(tmp_path)) == 2 + 2 * 4 and state.audit_log() == []


def test_an_expired_day_keeps_its_rollups_when_it_is_stored_again(state):
    history = filled(state, range(DAY, DAY + 3), detail_days=2)
    history.expire(NOW_S)
    before = history.entries(Table.EDGE_DAYS, DAY)
    history.append(Table.CONTACTS, DAY, contacts(3))
    assert len(history.expire(NOW_S)) == 1 and history.entries(Table.EDGE_DAYS, DAY) == before


def test_days_in_the_future_push_nothing_out(state):
    assert (
        filled(state, [DAY, DAY + 1, *range(DAY + 2000, DAY + 2003)], detail_days=2, rollup_days=2).expire(NOW_S) == []
    )


def test_the_size_cap_takes_the_oldest_minutes_and_says_so(state):
    history = filled(state, range(DAY, DAY + 5))
    history.roll_up()
    history.retention = Retention(max_size_gb=(history.size_bytes - 1) / 1e9)
    assert [(one.day, one.is_whole_day, one.is_early) for one in history.expire(NOW_S)] == [(DAY, False, True)]
    commit(state, history)
    assert [row["subject"] for row in state.audit_log()] == ["the minutes of 2024-04-19"]
    history.retention = Retention(max_size_gb=1e-9)
    history.expire(NOW_S)
    assert history.days(Table.CONTACTS) == history.days(Table.EDGE_DAYS) == [DAY + 3, DAY + 4]
    assert not history.has_expired(DAY)


@pytest.mark.parametrize("settings", [{"detail_days": 1}, {"detail_days": 30, "rollup_days": 29}, {"max_size_gb": 0}])
def test_senseless_settings_are_refused(settings):
    with pytest.raises(ValueError, match="must be"):
        HistorySettings(**settings)
