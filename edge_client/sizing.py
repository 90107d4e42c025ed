"""Picks the private model by trying each one, smallest first, on this machine and this data."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from edge_client.footprint import SMALLEST_BATCH, Footprint
from edge_client.governor import Governor, is_out_of_memory
from edge_client.profile import MB
from export.graph import CHECKED_BATCHES
from export.variants import build, choose
from fedmrl import kernels
from fedmrl.data.samples import Dataset
from fedmrl.errors import FedMRLError, InputError
from fedmrl.learner import Learner, first_shared_model
from fedmrl.models.catalog import ZOO, Torchvision, models_for
from fedmrl.recipes import Recipe
from fedmrl.training.batches import BatchSource

log = logging.getLogger(__name__)

TIMED_STEPS = 4
SHARE_OF_ROOM = 0.8
"""The rest is left to other programs, and to error in the estimate."""
TORCHVISION_IMPORT = 200 * MB


@dataclass(frozen=True)
class Choice:
    model: str
    footprint: Footprint
    reason: str


class _Unfit(Exception):
    """Why a model is too much for this device."""


@dataclass(frozen=True)
class _Trial:
    learner: Learner
    footprint: Footprint
    batch: int
    seconds: float
    """For one round."""

    def __str__(self) -> str:
        need = self.footprint.need(self.batch) / MB
        return f"a round takes about {self.seconds:.2g} s and {need:.0f} MB more at batch {self.batch}"


class Sizer:
    def __init__(self, data: Dataset, recipe: Recipe, seed: int, governor: Governor) -> None:
        self._data, self._recipe, self._seed, self._governor = data, recipe, seed, governor
        self._options = governor.options
        kernels.load()  # before any room is measured
        self._snapshot = first_shared_model(data.task, recipe, seed).snapshot(recipe)
        self._scored = len(next(BatchSource(data.train, data.task, torch.device("cpu")).in_order())[1])

    def choose(self) -> Choice:
        """The owner's model once it has passed its trials, or else the largest that fits."""
        first, *larger = [self._options.model] if self._options.model else models_for(self._data.task)
        try:
            trial = self._try(first, self._governor.room())
        except _Unfit as unfit:
            raise InputError(f"model {first}: it {unfit}. Free some memory or raise --memory-mb.") from None
        self._try_export(trial.learner)
        choice = Choice(model=trial.learner.model, footprint=trial.footprint, reason=str(trial))
        verdict = "named by --model" if self._options.model else "the largest in the zoo"
        for name in larger:
            del trial
            self._governor.release_memory()
            try:
                trial = self._try_larger(name, choice.footprint)
            except _Unfit as unfit:
                verdict = f"the largest that fits, as {name} {unfit}"
                break
            choice = Choice(model=name, footprint=trial.footprint, reason=str(trial))
        hardware = self._governor.hardware
        place = f"{torch.get_num_threads()} CPU thread(s)" if hardware.device.type == "cpu" else str(hardware.device)
        return replace(choice, reason=f"{verdict}; on {place} in {hardware.precision}, {choice.reason}")

    def _try_larger(self, name: str, smaller: Footprint) -> _Trial:
        room = SHARE_OF_ROOM * self._governor.room()
        if isinstance(ZOO[self._data.task.kind][name], Torchvision):
            room -= TORCHVISION_IMPORT
        if room < smaller.need(self._recipe.batch_size):
            raise _Unfit(f"needs more than the {max(0, self._governor.room()) / MB:.0f} MB that are free")
        trial = self._try(name, room, self._recipe.batch_size)
        if trial.seconds > self._options.round_seconds:
            raise _Unfit(f"takes {trial.seconds:.0f} s a round (--round-seconds is {self._options.round_seconds:g})")
        if bound := self._options.latency_ms:
            variant = "mix-large" if self._options.variant == "auto" else self._options.variant
            if (latency := build(trial.learner, self._few(SMALLEST_BATCH), variant).latency_ms) > bound:
                raise _Unfit(f"takes {latency:.2g} ms a sample (--latency-ms is {bound:g})")
        return trial

    def _try(self, name: str, room: float, least_batch: int = SMALLEST_BATCH) -> _Trial:
        """Each step is taken only once the step before has shown that there is room for it."""

        def require(footprint: Footprint, batch: int) -> None:
            if (need := footprint.need(batch)) > room:
                raise _Unfit(f"needs {need / MB:.0f} MB more, and {max(0, room) / MB:.0f} MB can be spared")

        log.info("Trying the private model %s", name)
        try:
            learner = Learner("trial", self._data.task, self._recipe, name, self._seed, self._governor.hardware)
            weights = sum(tensor.nbytes for tensor in learner.method.state_dict().values())
            require(Footprint(weights=weights, per_sample=0), 0)
            kept = [self._kept_for_backward(learner, batch) for batch in (SMALLEST_BATCH, SMALLEST_BATCH + 1)]
            footprint = Footprint(weights=weights, per_sample=max(0, kept[1] - kept[0]), scoring_batch=self._scored)
            require(footprint, least_batch)
            batch = footprint.largest_batch(self._recipe.batch_size, room)
            steps = self._recipe.epochs * math.ceil(len(self._data.train) / batch)
            return _Trial(learner, footprint, batch, steps * self._step_seconds(learner, batch))
        except (_Unfit, InputError):
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise _Unfit("ran out of memory in a trial step") from None
            raise InputError(f"model {name}: a trial step failed with {type(error).__name__}: {error}") from error

    def _try_export(self, learner: Learner) -> None:
        """So that a fault in the private model shows now, and not at the federation's end."""
        few = self._few(max(CHECKED_BATCHES))
        try:
            build(learner, few, "single-large")
        except FedMRLError as error:
            raise InputError(f"model {learner.model}: a trial export failed, as {error}") from error
        if self._options.latency_ms:
            choose(learner, few, self._options.variant, int8=False, latency_ms=self._options.latency_ms)

    def _few(self, count: int) -> Dataset:
        train = self._data.train
        some = train.subset(np.linspace(0, len(train) - 1, count).astype(int))
        return replace(self._data, train=some, validation=some.subset(np.arange(0)), test=some.subset(np.arange(0)))

    def _train(self, learner: Learner, batch: int, steps: int, between_steps: Callable[[], None] | None = None) -> None:
        work = 1 / self._recipe.epochs
        self._governor.share_cores(afresh=True)
        learner.train(
            self._snapshot, self._few(batch * steps), 1, 1, work=work, batch_size=batch, between_steps=between_steps
        )

    def _kept_for_backward(self, learner: Learner, batch: int) -> int:
        sizes = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            sizes[id(tensor) if tensor.is_mkldnn else tensor.data_ptr()] = tensor.nbytes  # oneDNN's have no address
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._train(learner, batch, 1)
        return sum(sizes.values())

    def _step_seconds(self, learner: Learner, batch: int) -> float:
        """The quickest step, so that a moment's load from elsewhere does not size the model for good."""
        ends = []

        def note() -> None:
            getattr(torch, self._governor.hardware.device.type).synchronize()
            ends.append(time.perf_counter())
            self._governor.share_cores()

        self._train(learner, batch, TIMED_STEPS, note)
        return float(np.diff(ends).min())
