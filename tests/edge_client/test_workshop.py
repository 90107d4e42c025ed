import json
import logging
import shutil
import textwrap

import pytest
import torch

from edge_client import governor, profile, sizing
from edge_client.device_folder import LEARNER_FILE
from edge_client.governor import Governor, Stopped
from edge_client.options import DeviceOptions
from edge_client.workshop import Workshop, load_device
from export import OnnxModel
from fedmrl.data import read
from fedmrl.errors import Diverged, FedMRLError, InputError
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.recipes import recipe_for
from tests.fedmrl.data.makers import photo_folder

RECIPE = recipe_for("edge", batch_size=8, epochs=2)


class Device:
    def __init__(self, root):
        self.folder, self.photos = root / "device", photo_folder(root / "photos")
        self.folder.mkdir()
        self.task = read(self.photos).task
        self.shared = first_shared_model(self.task, RECIPE, 3)
        self.snapshot = self.shared.snapshot(RECIPE)

    def open(self, **options):
        options = DeviceOptions(**{"data": self.photos, "model": "tiny", "threads": 1, "device": "cpu"} | options)
        return Workshop(self.folder, options, "pi", self.task, RECIPE, 3)

    def own_model(self, forward):
        source = f"""
            import torch

            def fail(error):
                raise error

            class Net(torch.nn.Conv2d):
                def forward(self, x):
                    y = super().forward(x).mean((2, 3))
                    return {forward}

            def make(task):
                return Net(3, 8, 3)
        """
        (path := self.folder.with_name("own.py")).write_text(textwrap.dedent(source))
        return f"{path}:make"

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}


@pytest.fixture
def device(tmp_path, caplog):
    caplog.set_level(logging.INFO, "edge_client")
    return Device(tmp_path)


def test_for_secure_sums_a_round_that_comes_again_gives_another_update(device):
    def train(round):
        workshop = device.open()
        workshop.never_repeats = True
        return workshop.train(device.snapshot, round, 3).payload

    assert len({train(round) for round in (1, 2, 2, 1, 2)}) == 5


def test_rounds_equal_a_bare_learners_across_restarts_exports_and_repeats(device):
    bare = Learner("pi", device.task, RECIPE, "tiny", 3, Hardware.choose("cpu", threads=1))
    for round in (1, 2, 3):
        workshop = device.open()
        outcome = workshop.train(device.snapshot, round, 3)
        assert outcome.payload == bare.train(device.snapshot, read(device.photos), round, 3).payload
        assert outcome.samples == 20 and outcome.accuracy is not None
        workshop.export(device.snapshot, final=False)
        assert workshop.train(device.snapshot, round, 3) == device.open().train(device.snapshot, round, 3) == outcome
    stored, _ = load_device(device.folder)
    assert stored.rounds_trained == 3
    assert torch.equal(stored.method.private.header.weight, bare.method.private.header.weight)


def test_a_round_that_is_called_off_leaves_no_trace(device):
    workshop = device.open()
    workshop.train(device.snapshot, 1, 2)
    before, steps = device.files(), iter([False, False, True])
    with pytest.raises(Stopped):
        workshop.train(device.snapshot, 2, 2, should_stop=lambda: next(steps))
    assert device.files() == before
    payload = workshop.train(device.snapshot, 2, 2).payload
    (device.folder / LEARNER_FILE).write_bytes(before[LEARNER_FILE])
    assert device.open().train(device.snapshot, 2, 2).payload == payload


def test_a_diverged_round_does_not_overwrite_the_private_model(device):
    workshop = device.open()
    workshop.train(device.snapshot, 1, 3)
    before = device.files()
    poisoned = first_shared_model(device.task, RECIPE, 3)
    poisoned.weights["header.bias"][0] = float("nan")
    with pytest.raises(Diverged):
        workshop.train(poisoned.snapshot(recipe_for("paper")), 2, 3)
    assert device.files() == before and workshop.train(device.snapshot, 3, 3).loss < 10


def test_a_device_that_never_had_a_round_still_leaves_with_a_model_and_its_gain(device):
    path = device.open(alone=True).export(device.snapshot, final=True)
    result = json.loads((device.folder / "result.json").read_text())
    assert path == device.folder / "pi.onnx" and result["rounds_trained"] == 1 and 0 <= result["alone"] <= 100
    assert OnnxModel(path).accuracy(read(device.photos).test) == result["accuracy_by_variant"][result["variant"]]


def test_new_photos_are_picked_up_and_a_new_class_waits_for_the_operator(device, caplog, monkeypatch):
    monkeypatch.setattr("edge_client.local_data.IDLE_PER_LOOK", 0)
    workshop = device.open()
    photo_folder(device.photos, numbers=range(14, 21))
    assert workshop.train(device.snapshot, 1, 9).samples == 30
    photo_folder(device.photos, ["fox"])
    assert workshop.train(device.snapshot, 2, 9).samples == 30
    assert "'fox' is not one of this federation's classes" in caplog.text

    header = load_header(device)
    workshop.set_task(device.task.with_classes(["fox"]))
    learner, _ = load_device(device.folder)
    assert torch.equal(learner.method.private.header.weight[:2], header)
    snapshot = device.shared.with_classes(3).snapshot(RECIPE)
    assert workshop.train(snapshot, 3, 9).samples == 40
    assert OnnxModel(workshop.export(snapshot, final=True)).task.classes == ("cat", "dog", "fox")


def test_a_damaged_model_file_is_named_and_never_replaced(device):
    device.open().train(device.snapshot, 1, 2)
    (device.folder / LEARNER_FILE).write_bytes(device.files()[LEARNER_FILE][:-100])
    before = device.files()
    with pytest.raises(InputError, match=r"learner\.safetensors: the stored model is damaged"):
        device.open()
    assert device.files() == before


def load_header(device):
    return Learner.from_bytes(device.files()[LEARNER_FILE], Hardware.choose("cpu")).method.private.header.weight


def test_options_are_remembered_contradictions_change_nothing_and_moved_data_is_followed(device, tmp_path):
    device.open(memory_mb=90_000).train(device.snapshot, 1, 2)
    before = device.files()
    with pytest.raises(InputError, match="has trained the model tiny, not cnn-5"):
        device.open(model="cnn-5")
    with pytest.raises(InputError, match=r"trains on .*photos, not digits"):
        device.open(data="digits")
    with pytest.raises(InputError, match="another federation"):
        Workshop(device.folder, DeviceOptions(), "pi", device.task, RECIPE, 4)
    assert device.files() == before
    assert Workshop(device.folder, DeviceOptions(), "pi", device.task, RECIPE, 3).settings.options.memory_mb == 90_000
    moved = shutil.move(device.photos, tmp_path / "moved")
    assert device.open(data=moved).settings.options.data == str(moved)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_paper_model_is_sized_in_either_precision(precision, device):
    assert device.open(model="cnn-5", precision=precision).settings.footprint.per_sample > 0


def test_running_out_of_memory_halves_the_batch(device, caplog):
    too_much = "torch.empty(2**50)"
    workshop = device.open(model=device.own_model(f"{too_much} if self.training and 4 < len(x) < 8 else y"))
    assert workshop.train(device.snapshot, 1, 2).samples == 20  # even batches of 20 samples are 7, 7 and 6
    assert "Out of memory at a batch of 8. Starting the round again with 4" in caplog.text


def test_a_tight_cap_plans_a_smaller_batch_and_an_impossible_one_is_said(device, caplog, monkeypatch):
    workshop = device.open(memory_mb=90_000)
    assert workshop.settings.footprint.scoring_batch == 20
    workshop.settings.footprint.scoring_batch = 0  # so that the training batch alone decides the need
    monkeypatch.setattr("edge_client.workshop.memory_in_use", lambda: 0)
    monkeypatch.setattr(Governor, "room", lambda self: workshop.settings.footprint.need(5))
    workshop.train(device.snapshot, 1, 2)
    assert "trains with a batch of 4" in caplog.text
    monkeypatch.setattr(profile, "memory_in_use", lambda: 10**12)
    with pytest.raises(FedMRLError, match="Out of memory even at the smallest batch"):
        workshop.train(device.snapshot, 2, 2)


@pytest.mark.parametrize(
    ("sensor", "readings", "said"),
    [("temperature", [85, 79, 76, 74], "at 85 °C"), ("battery", [9, 9, 19, None], "at 9%")],
)
def test_training_rests_until_the_device_has_recovered(sensor, readings, said, device, caplog, monkeypatch):
    workshop, left = device.open(), list(readings)
    monkeypatch.setattr(profile, sensor, lambda: left.pop(0) if len(left) > 1 else left[0])
    monkeypatch.setattr(governor.time, "sleep", lambda seconds: None)
    workshop.train(device.snapshot, 1, 2)
    assert left == readings[-1:] and said in caplog.text
    left[0] = readings[0]
    with pytest.raises(Stopped):
        workshop.train(device.snapshot, 2, 2, should_stop=lambda: True)


@pytest.mark.parametrize(
    ("forward", "fault"),
    [
        ("fail(KeyError('gate')) if self.training else y", "a trial step failed with KeyError: 'gate'"),
        ("y + float(x.sum()) % 1 * 1000", "a trial export failed"),
    ],
)
def test_a_faulty_model_is_caught_on_joining(forward, fault, device):
    with pytest.raises(InputError, match=fault):
        device.open(model=device.own_model(forward))
    assert not device.files()


@pytest.mark.parametrize(
    ("limit", "chosen", "reason"),
    [
        ({"round_seconds": 12}, "cnn-5", "cnn-4 takes 18 s a round (--round-seconds is 12)"),
        ({"round_seconds": 1}, "tiny", "cnn-5 takes 12 s a round"),
        ({"latency_ms": 3}, "cnn-4", "cnn-3 takes 4 ms a sample (--latency-ms is 3)"),
        ({"memory_mb": 100}, "tiny", "cnn-5 needs"),
    ],
)
def test_sizing_takes_the_largest_model_within_each_limit_and_says_why(limit, chosen, reason, device, monkeypatch):
    cost = {"tiny": 1, "cnn-5": 2, "cnn-4": 3, "cnn-3": 4}
    tried = []
    monkeypatch.setattr(
        sizing.Sizer, "_step_seconds", lambda _, learner, batch: tried.append(learner.model) or cost[learner.model]
    )
    monkeypatch.setattr(OnnxModel, "latency_ms", lambda *_: cost[tried[-1]])
    monkeypatch.setattr(profile, "memory_in_use", lambda: 0)
    settings = device.open(**{"model": None, "round_seconds": 99} | limit).settings
    assert settings.model == chosen and reason in settings.reason
