import functools
import hashlib
import http.server
import io
import json
import pickle
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest

from fedmrl.data import ReadOptions, describe, read, report, write_npz
from fedmrl.data.budget import Budget
from fedmrl.errors import FedMRLError, InputError
from tests.fedmrl.data.makers import STREAM, contents, photo_folder, sensor_rows, write_csv

IMAGES = np.random.default_rng(0).integers(0, 256, (50, 32, 32, 3), np.uint8)
LABELS = np.arange(50) % 2


def test_digits_are_resized_never_flipped_and_need_no_torch():
    task = read("digits").task
    assert (task.shape, task.flip, task.classes) == ((32, 32, 1), False, tuple("0123456789"))
    code = "import sys, fedmrl.data as d; d.read('digits'); print({'torch', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.fixture
def cifar_server(tmp_path, monkeypatch):
    """A small archive in CIFAR-10's official form, which torchvision is pointed at."""
    from torchvision.datasets import CIFAR10

    def batch(part):
        return {"data": IMAGES[part].transpose(0, 3, 1, 2).reshape(-1, 3072), "labels": LABELS[part].tolist()}

    members = {
        "data_batch_1": batch(slice(40)),
        "test_batch": batch(slice(40, 50)),
        "batches.meta": {"label_names": ["b", "a"]},
    }
    sums = {}
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        for name, member in members.items():
            content = pickle.dumps(member)
            info = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            info.size, sums[name] = len(content), hashlib.md5(content).hexdigest()
            archive.addfile(info, io.BytesIO(content))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("FEDMRL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(CIFAR10, "url", f"http://127.0.0.1:{server.server_port}/cifar.tar.gz")
        monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5((tmp_path / "cifar.tar.gz").read_bytes()).hexdigest())
        monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", sums["data_batch_1"]]])
        monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", sums["test_batch"]]])
        monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"md5": sums["batches.meta"]})
        yield tmp_path / "cifar.tar.gz"
        server.shutdown()


def test_a_download_fills_the_cache_once(cifar_server, capsys):
    data = read("cifar10")
    assert (data.task.classes, data.task.flip) == (("b", "a"), True)
    assert np.bincount(data.train.y).tolist() == [16, 16] and np.bincount(data.validation.y).tolist() == [4, 4]
    assert np.array_equal(data.test.inputs(), IMAGES[40:]) and np.array_equal(data.test.y, LABELS[40:])
    assert capsys.readouterr().out == ""
    cifar_server.unlink()
    assert contents(read("cifar10")) == contents(data)
    assert [path.name for path in cifar_server.parent.glob("cache/[!.]*")] == ["cifar10.npz"]


def test_a_failed_download_says_what_to_do_and_leaves_nothing(cifar_server):
    cifar_server.write_bytes(b"cut short")
    with pytest.raises(FedMRLError, match=r"cifar10: cannot be fetched .* copy cifar10\.npz"):
        read("cifar10")
    assert not list(cifar_server.parent.glob("cache/[!.]*"))


@pytest.mark.parametrize("kind", ["image", "series"])
def test_a_written_npz_reads_back_with_its_task_and_splits(kind, tmp_path):
    data = read("digits") if kind == "image" else read(write_csv(tmp_path / "a.csv", sensor_rows()), None, STREAM)
    write_npz(data, tmp_path / "a.npz")
    for again in (read(tmp_path / "a.npz"), read(tmp_path / "a.npz", data.task)):
        assert again.task == data.task
        for split, samples in data.splits.items():
            assert np.array_equal(again.splits[split].inputs(), samples.inputs())
            assert np.array_equal(again.splits[split].y, samples.y)


def test_an_npz_is_fitted_to_the_task_and_matched_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", train_x=np.full((7, 20, 24), 9, np.uint8), train_y=np.ones(7), classes=["x", "dog"])
    data = read(tmp_path / "a.npz", describe(None, ["dog", "cat"]))
    assert data.train.inputs().shape == (5, 64, 64, 3) and (data.train.inputs() == 9).all() and not data.train.y.any()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES}, r"no array train_x \(it has x\)"),
        ({"train_x": IMAGES / 255, "train_y": LABELS}, "train_x is float64 of shape"),
        ({"train_x": IMAGES.transpose(0, 3, 1, 2), "train_y": LABELS}, r"shape \(50, 3, 32, 32\)"),
        ({"train_x": IMAGES, "train_y": LABELS[:9]}, "one label for each of the 50"),
        ({"train_x": IMAGES, "train_y": LABELS, "classes": ["a"]}, "label 1 is not an index"),
        ({"train_x": IMAGES, "train_y": LABELS / 2}, "whole numbers"),
        ({"train_x": IMAGES, "train_y": LABELS.astype(object)}, "plain arrays"),
        ({"train_x": IMAGES[:0], "train_y": LABELS[:0]}, "train_x is empty"),
        ({"train_x": np.full((50, 3), np.nan), "train_y": LABELS}, "missing or infinite"),
        ({"train_x": IMAGES, "train_y": LABELS, "test_x": IMAGES[:, :20], "test_y": LABELS}, "different shapes"),
    ],
)
def test_a_wrong_npz_is_refused_with_its_name_and_the_cause(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=rf"bad\.npz: .*{cause}"):
        read(tmp_path / "bad.npz")


def test_a_wrong_shape_names_both_shapes(tmp_path):
    np.savez(tmp_path / "rows.npz", train_x=np.zeros((50, 5)), train_y=LABELS)
    with pytest.raises(InputError, match=r"rows\.npz: holds rows of 5, but the task takes images of 64 x 64 x 3"):
        read(tmp_path / "rows.npz", describe(None, ["0", "1"]))


def test_an_operator_with_no_data_starts_from_a_devices_report(tmp_path):
    data = read(photo_folder(tmp_path / "photos"))
    (saved := tmp_path / "check.json").write_text(json.dumps(report(data)))
    assert describe(saved, None) == data.task
    wider = describe(saved, ["fox", "dog", "cat"], ReadOptions(image_size=48))
    assert (wider.classes, wider.shape, wider.mean) == (("fox", "dog", "cat"), (48, 48, 3), data.task.mean)
    with pytest.raises(InputError, match="has the class 'cat', which --classes lacks"):
        describe(saved, ["fox", "dog"])
    with pytest.raises(InputError, match="--image-size is 48, but the task takes images of 32 x 32 x 3"):
        read(tmp_path / "photos", data.task, ReadOptions(image_size=48))


def test_data_too_large_for_a_devices_memory_is_refused_before_it_is_loaded(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", train_x=np.zeros((1000, 32, 32, 3), np.uint8), train_y=np.arange(1000) % 2)
    write_csv(tmp_path / "a.csv", sensor_rows())
    for name, options in (("a.npz", ReadOptions()), ("a.csv", STREAM)):
        with pytest.raises(InputError, match=f"{name}: reading it takes more than the 3 MB that can be spared"):
            read(tmp_path / name, None, options, budget=Budget(memory=3e6))
        assert len(read(tmp_path / name, None, options, budget=Budget(memory=40e6)).train) > 60

    photo_folder(photo_folder(tmp_path / "photos"), ["cat"], [99], size=(1000, 1000))
    ((name, reason),) = read(tmp_path / "photos", budget=Budget(1, 3e6)).skipped
    assert name.endswith("99.png") and "too large for the memory" in reason
