from contextlib import closing

import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.wires import Wires


@pytest.fixture
def federation(tmp_path):
    with tally.found(tmp_path / "fed", rounds=3, deadline=60) as made:
        yield made


@pytest.fixture
def lines(federation):
    return list(federation.invite(["d0", "d1", "d2"]).values())


@pytest.fixture
def wires(federation, lines):
    with closing(Wires(federation.folder)) as joined:
        yield joined
