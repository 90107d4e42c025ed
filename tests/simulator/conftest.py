import pytest

from tests.simulator.runs import SMALL


@pytest.fixture(scope="session")
def small_run(cli, tmp_path_factory):
    """On one worker, without interruption."""
    out = tmp_path_factory.mktemp("small") / "run"
    done = cli("simulate", *SMALL, "--workers", 1, "--out", out)
    assert done.returncode == 0, done.stderr
    return out
