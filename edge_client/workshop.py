"""All that a device does by itself: its data, its private model, each round's training, and its ONNX file."""

import copy
import hashlib
import json
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from edge_client.device_folder import LEARNER_FILE, RESULT_FILE, Settings, resolve_options, trained_settings
from edge_client.footprint import SMALLEST_BATCH
from edge_client.governor import Governor, is_out_of_memory
from edge_client.local_data import LocalData
from edge_client.options import DeviceOptions
from edge_client.profile import MB, memory_in_use
from edge_client.sizing import Sizer
from export.variants import TooSlow, choose
from fedmrl.data.samples import Dataset
from fedmrl.errors import FedMRLError, InputError
from fedmrl.files import write_atomic
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, score_alone
from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec
from fedmrl.tensors import describe, description

log = logging.getLogger(__name__)

_PAYLOAD, _ROUND = "device.payload", "device.round"
"""The last round's result rests in the learner's own file, so that no crash can keep one without the other."""


@dataclass(frozen=True)
class Outcome:
    payload: bytes
    samples: int
    loss: float
    accuracy: float | None
    """On validation data, in percent. None where nothing is held out."""
    seconds: float
    furthest: int
    """The highest round ever trained, which a rollback leaves behind."""


class Workshop:
    never_repeats = False
    """Whether a round that was trained before is trained anew, with randomness that nobody else knows."""

    def __init__(
        self, folder: Path, options: DeviceOptions, name: str, task: TaskSpec, recipe: Recipe, seed: int
    ) -> None:
        self.folder = folder
        options = resolve_options(folder, options)
        stored = trained_settings(folder) if (folder / LEARNER_FILE).exists() else None
        if stored and (stored.name, stored.task.id, stored.recipe, stored.seed) != (name, task.id, recipe, seed):
            raise InputError(f"{folder}: holds a model from another federation or task. Join in a new folder.")
        self._governor = Governor(options)
        self._data = LocalData(folder, task, self._governor)
        self._baseline = memory_in_use()
        if stored:
            self.settings = stored.model_copy(update={"options": options, "task": task})
            if (need := stored.footprint.need(SMALLEST_BATCH)) > self._governor.room():
                raise InputError(
                    f"model {stored.model}: it needs {need / MB:.0f} MB more than the {self._baseline / MB:.0f} MB "
                    "in use, which cannot be spared. Free some memory or raise --memory-mb."
                )
        else:
            choice = Sizer(self._data.dataset, recipe, seed, self._governor).choose()
            self.settings = Settings(name=name, task=task, recipe=recipe, seed=seed, options=options, **vars(choice))
            self._governor.release_memory()
        log.info("Private model %s: %s", self.settings.model, self.settings.reason)
        self._batch_limit = recipe.batch_size
        self._learner: Learner | None = self._load()
        self._last = _last_round(folder) if stored else None
        self.settings.save(folder)

    @staticmethod
    def precheck(folder: Path, options: DeviceOptions) -> None:
        """Refuse what would fail in any federation, before an invitation is spent on it."""
        governor = Governor(resolve_options(folder, options))
        if governor.room() <= 0:
            raise InputError(f"torch alone takes {memory_in_use() / MB:.0f} MB here. Set --memory-mb well above it.")

    def set_task(self, task: TaskSpec) -> None:
        """Follow the operator's adding of classes."""
        if task != self.settings.task:
            self.settings = self.settings.model_copy(update={"task": task})
            self.settings.save(self.folder)
            self._learner = None

    def train(
        self,
        snapshot: bytes,
        round: int,
        rounds: int,
        work: float = 1.0,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Outcome:
        """One round, saved before it returns. Asked for the same round again, it gives the same answer untrained."""
        asked = f"{round}:{hashlib.sha256(snapshot).hexdigest()}"
        if self._last and self._last[0] == asked and not self.never_repeats:
            return self._last[1]
        furthest = self._last[1].furthest if self._last else -1
        seed = secrets.randbits(63) if self.never_repeats and round <= furthest else None
        self._governor.rest(should_stop)
        self._governor.share_cores(afresh=True)
        data = self._data.refresh(self.settings.task)
        between_steps = partial(self._governor.between_steps, should_stop)
        while True:
            batch, start = self._batch(), time.monotonic() - self._governor.paused_seconds
            learner = self._take_learner()
            try:
                trained = learner.train(
                    snapshot, data, round, rounds, work=work, batch_size=batch, between_steps=between_steps, seed=seed
                )
                learner.settle(None, data)
                break
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            del learner
            self._shrink(batch)
        seconds = time.monotonic() - self._governor.paused_seconds - start
        accuracy = learner.scores.get(learner.variant)
        outcome = Outcome(trained.payload, trained.samples, trained.loss, accuracy, seconds, max(furthest, round))
        self._keep(learner, (asked, outcome))
        return outcome

    def export(self, snapshot: bytes, final: bool) -> Path:
        """Write NAME.onnx and result.json, built on the shared model in `snapshot`."""
        if not self._last:
            log.info("This device has taken part in no round, so it now trains by itself on the shared model")
            self.train(snapshot, 0, 1)
        assert self._last
        options, data = self.settings.options, self._data.refresh(self.settings.task)
        self._governor.release_memory()
        self._governor.share_cores(afresh=True)
        learner = self._take_learner()
        learner.settle(snapshot, data)
        self._keep(learner, self._last)
        self._governor.release_memory()
        try:
            built = choose(learner, data, options.variant, int8=False, latency_ms=options.latency_ms)
        except TooSlow as error:  # it met the bound on joining, so the machine is probably just busy
            log.warning("Exporting the fastest variant all the same. %s", error)
            built = error.fastest
        path = self.folder / f"{self.settings.name}.onnx"
        write_atomic(path, built.content)
        gain_wanted = final and options.alone and len(data.test)
        result = {
            "model": learner.model,
            "variant": built.variant,
            "accuracy": built.test,
            "accuracy_by_variant": learner.evaluate(data.test),
            "alone": self._alone(learner, data) if gain_wanted else None,
            "rounds_trained": learner.rounds_trained,
            "samples": {name: len(samples) for name, samples in data.splits.items()},
            "onnx": path.name,
            "final": final,
        }
        write_atomic(self.folder / RESULT_FILE, json.dumps(result, indent=2) + "\n")
        score = "" if built.test is None else f", {built.test:.1f}% on {len(data.test):,} test samples"
        log.info("Exported %s to %s%s", built.variant, path, score)
        self._governor.release_memory()
        return path

    def _alone(self, learner: Learner, data: Dataset) -> float:
        twin = copy.copy(learner)
        twin.recipe = learner.recipe.model_copy(update={"batch_size": self._batch()})
        return score_alone(twin, data, learner.rounds_trained)

    def _batch(self) -> int:
        """Planned anew each round, since other programs come and go."""
        room = self._governor.room() + max(0, memory_in_use() - self._baseline)
        batch = self.settings.footprint.largest_batch(self._batch_limit, room)
        if batch < self._batch_limit:
            log.info("Memory is short, so this round trains with a batch of %d", batch)
        return batch

    def _shrink(self, batch: int) -> None:
        self._governor.release_memory()
        if batch <= SMALLEST_BATCH:
            advice = "Free some memory or raise --memory-mb."
            raise FedMRLError(f"Out of memory even at the smallest batch. {advice}") from MemoryError()
        self._batch_limit = max(batch // 2, SMALLEST_BATCH)
        log.warning("Out of memory at a batch of %d. Starting the round again with %d", batch, self._batch_limit)

    def _take_learner(self) -> Learner:
        """Only `_keep` hands it back, so after any failure the next round starts from the saved file."""
        learner, self._learner = self._learner, None
        return learner or self._load()

    def _load(self) -> Learner:
        settings, hardware = self.settings, self._governor.hardware
        if (self.folder / LEARNER_FILE).exists():
            return _stored_learner(self.folder, settings.task, hardware)
        return Learner(settings.name, settings.task, settings.recipe, settings.model, settings.seed, hardware)

    def _keep(self, learner: Learner, last: tuple[str, Outcome]) -> None:
        tensors = learner.tensors()
        about = asdict(last[1])
        tensors[_PAYLOAD] = torch.from_numpy(np.frombuffer(about.pop("payload"), np.uint8).copy())
        tensors[_ROUND] = torch.from_numpy(describe({"asked": last[0], **about}))
        write_atomic(self.folder / LEARNER_FILE, safetensors.torch.save(tensors), secret=True)
        self._learner, self._last = learner, last


def load_device(folder: Path | str) -> tuple[Learner, Dataset]:
    """A device as its last round or export left it. Its client may be running meanwhile."""
    folder = Path(folder)
    settings = trained_settings(folder)
    governor = Governor(settings.options.model_copy(update={"device": "cpu", "memory_mb": None}))
    data = LocalData(folder, settings.task, governor)
    return _stored_learner(folder, settings.task, governor.hardware), data.dataset


def _stored_learner(folder: Path, task: TaskSpec, hardware: Hardware) -> Learner:
    try:
        return Learner.from_bytes((folder / LEARNER_FILE).read_bytes(), hardware, task)
    except InputError as error:
        raise InputError(f"{folder / LEARNER_FILE}: {error}") from None


def _last_round(folder: Path) -> tuple[str, Outcome]:
    with safe_open(folder / LEARNER_FILE, "numpy") as file:
        about = description(file.get_tensor(_ROUND))
        return about.pop("asked"), Outcome(payload=file.get_tensor(_PAYLOAD).tobytes(), **about)
