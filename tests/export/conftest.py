import pytest

from fedmrl.data import ReadOptions, read
from tests.export.learners import trained
from tests.fedmrl.data.makers import STREAM, photo_folder, sensor_rows, write_csv


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    photo_folder(root / "photos", ["cat", "dog", "fox"])
    write_csv(root / "log.csv", sensor_rows())
    return root


@pytest.fixture(scope="session")
def datasets(files):
    return {
        "image": read(files / "photos"),
        "series": read(files / "log.csv", None, STREAM),
        "table": read(files / "log.csv", None, ReadOptions(label="activity", ignore=("time", "recording"))),
    }


@pytest.fixture(scope="session")
def learners(datasets):
    models = {"image": "tiny", "series": "conv1d-s", "table": "mlp-s"}
    return {kind: trained(datasets[kind], model, rounds=3, batch_size=8, epochs=2) for kind, model in models.items()}
