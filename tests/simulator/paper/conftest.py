import os

import pytest

from fedmrl.data import write_npz
from tests.synthetic import dataset


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """An environment whose `cifar10` is a few hundred small, easy images."""
    cache = tmp_path_factory.mktemp("stand-in")
    write_npz(dataset(classes=10, train=300, held_out=100, shape=(16, 16, 3)), cache / "cifar10.npz")
    return os.environ | {"FEDMRL_CACHE": str(cache)}
