"""Work in threads comes back in order."""

import pytest

from flowwarden.threads import in_turn, worked_ahead


@pytest.mark.parametrize("spread", [worked_ahead, in_turn])
def test_an_error_in_the_work_belongs_to_its_item(spread):
    results = dict(spread(lambda number: 12 // number, range(-4, 5)))
    assert list(results) == list(range(-4, 5)) and results[3]() == 4
    with pytest.raises(ZeroDivisionError):
        results[0]()


def test_what_came_before_a_failure_is_not_lost():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for _, result in worked_ahead(str, (12 // number for number in [1, 2, 3, 0])):
            seen.append(result())
    assert seen == ["12", "6", "4"]


def test_only_a_few_items_are_taken_ahead():
    items = iter(range(100))
    next(worked_ahead(str, items))
    assert next(items) <= 5
