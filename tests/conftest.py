import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fedmrl.collector import sparing_libraries

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A script's background job ignores Ctrl-C, and so would every process that a test means to stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDMRL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Path(os.environ["FEDMRL_CACHE"])


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """A device collects garbage after each task, and would walk every library that any test has loaded."""
    with sparing_libraries():
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cli():
    """Run `fedmrl ARGS...` as a real process, to its end."""

    def run(*arguments, timeout=240, **options):
        command = [sys.executable, "-m", "fedmrl_cli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)

    return run
