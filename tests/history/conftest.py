import pytest

from flowwarden.history.history import History
from flowwarden.state.database import State


@pytest.fixture
def state(tmp_path):
    with State(tmp_path, create=True) as state:
        yield state


@pytest.fixture
def history(state):
    return History(state)
