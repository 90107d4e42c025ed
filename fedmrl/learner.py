"""One client's side of training, the same on a device and in the simulator, and its one stored format."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedmrl import codec
from fedmrl.data.samples import Dataset, Samples
from fedmrl.errors import Diverged, InputError
from fedmrl.hardware import Hardware
from fedmrl.methods import FedMRL, Method, Standalone, Turn
from fedmrl.methods.readout import Features, Predictor
from fedmrl.methods.state import as_arrays, as_tensors, copy_into, count_parameters
from fedmrl.methods.turn import progress
from fedmrl.models.catalog import resolve_model
from fedmrl.models.zoo import shared_model
from fedmrl.recipes import Recipe
from fedmrl.seeds import derive, generator
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from fedmrl.tensors import ABOUT, describe, description
from fedmrl.training import loop, scoring
from fedmrl.training.batches import BatchSource

FORMAT = 1

_STATISTICS_SAMPLES = 1000

MethodMaker = Callable[[TaskSpec, Recipe, str, int], Method]


@dataclass(frozen=True)
class Trained:
    payload: bytes
    """What goes up, encoded: as a rule the change to the shared model. Empty where the method sends nothing."""
    samples: int
    """The update's weight in the average."""
    trained: int
    """Samples trained on, over all epochs."""
    loss: float
    extracted: int = 0
    """Samples that the method read besides, without training."""
    parameters: int = 0
    """Values downloaded and uploaded."""


class Learner:
    def __init__(
        self,
        name: str,
        task: TaskSpec,
        recipe: Recipe,
        model: str,
        seed: int,
        hardware: Hardware,
        method: MethodMaker = FedMRL,
    ) -> None:
        self.name, self.task, self.recipe, self.seed, self.hardware = name, task, recipe, seed, hardware
        self.model = resolve_model(model, task)
        self.method = method(task, recipe, self.model, seed)
        self.method_name = type(self.method).__name__.lower()
        self.method.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._replaced = self.method.replaced_by_download()
        self.rounds_trained = 0
        self.scores: dict[str, float] = {}

    @property
    def variant(self) -> str:
        """The variant that `auto` stands for."""
        with torch.no_grad():
            return self.method.choose_variant(self.scores)

    def train(
        self,
        snapshot: bytes,
        data: Dataset,
        round: int,
        rounds: int,
        *,
        work: float = 1.0,
        batch_size: int | None = None,
        between_steps: Callable[[], None] | None = None,
        seed: int | None = None,
    ) -> Trained:
        """Train one round from the shared model in `snapshot`. After any exception, load the learner again.

        A `seed` replaces the learner's for this round's shuffling and augmentation.
        """
        turn = self._turn(snapshot, data, progress(round, rounds))
        received = count_parameters(turn.download)
        self.method.receive(turn)
        rng = generator(self.seed if seed is None else seed, "train", self.name, round)
        self.hardware.seed(derive(self.seed, "dropout", self.name, round))
        recipe = self.recipe.model_copy(update={"batch_size": batch_size or self.recipe.batch_size})
        batches = self._source(turn.train).shuffled(recipe, work, self.hardware.dtype, rng)
        trained, loss = loop.train(self.method, batches, recipe.rate(round, rounds), self.hardware, between_steps)

        norms = torch._foreach_norm([t for t in self.method.state_dict().values() if t.is_floating_point()])
        if not math.isfinite(loss + torch.stack(norms).sum().item()):
            raise Diverged(f"training diverged in round {round}: its loss or weights are not finite. Try a lower rate.")
        self.rounds_trained += 1
        with torch.no_grad():
            sent = self.method.send(turn)
        payload = codec.encode(as_arrays(sent), self.method.server.upload_bits(recipe)) if sent else b""
        return Trained(payload, len(data.train), trained, loss, turn.extracted, received + count_parameters(sent))

    def settle(self, snapshot: bytes | None, data: Dataset) -> None:
        """Fit the blends on validation data and score each variant there, on the shared model in `snapshot` if any."""
        if snapshot is not None:
            turn = self._turn(snapshot, data, progress=1.0)
            self.method.receive(turn)
            shared = self.method.models().get("shared")
            if shared is not None and self.recipe.local_statistics and len(data.train) > 1:
                # Shuffled, because readers sort samples by class and a batch of one class has too small a variance.
                some = generator(self.seed, "statistics", self.name).permutation(len(data.train))[:_STATISTICS_SAMPLES]
                scoring.measure_statistics(shared, self._source(data.train.subset(some)).in_order())
            self.method.personalise(turn)
        self.scores = {}
        if len(data.validation):
            features, y = scoring.extract(self.method, self._source(data.validation))
            with torch.no_grad():
                self.method.fit(features, y)
            self.scores = scoring.accuracies(self.method, features, y)

    def evaluate(self, samples: Samples) -> dict[str, float]:
        """Percent correct by variant, or nothing for no samples."""
        if not len(samples):
            return {}
        return scoring.accuracies(self.method, *scoring.extract(self.method, self._source(samples)))

    @torch.no_grad()
    def predictor(self, variant: str) -> nn.Module:
        readouts = self.method.readouts()
        if variant not in readouts:
            raise InputError(f"a {self.method_name} client has no variant '{variant}'. It has: {', '.join(readouts)}.")
        extractors = {name: model.extractor for name, model in self.method.models().items()}
        return Predictor(self.task, extractors, readouts[variant])

    def tensors(self, lean: bool = False) -> dict[str, Tensor]:
        """All that is stored, ready for safetensors. A `lean` client is of no use until its next download."""
        about = {
            "format": FORMAT,
            "name": self.name,
            "task": self.task.model_dump(mode="json"),
            "recipe": self.recipe.model_dump(mode="json"),
            "model": self.model,
            "seed": self.seed,
            "method": self.method_name,
            "rounds_trained": self.rounds_trained,
            "scores": self.scores,
        }
        left_out = self._replaced if lean else ()
        state = {name: t.cpu().contiguous() for name, t in self.method.state_dict().items() if name not in left_out}
        return _untied(state) | {ABOUT: torch.from_numpy(describe(about))}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Become the client whose `tensors` these are. Rows for classes that it did not know start at zero."""
        about = description(tensors[ABOUT].numpy())
        self.name, self.rounds_trained, self.scores = about["name"], about["rounds_trained"], about["scores"]
        copy_into(self.method, tensors, self._replaced)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.tensors())

    @classmethod
    def from_bytes(
        cls, content: bytes, hardware: Hardware, task: TaskSpec | None = None, method: MethodMaker = FedMRL
    ) -> "Learner":
        """`task` may have more classes than the stored one."""
        try:
            tensors = safetensors.torch.load(content)
            about: dict[str, Any] = description(tensors[ABOUT].numpy())
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"the stored model is damaged ({error}). Restore it from a backup.") from None
        if about["format"] != FORMAT:
            raise InputError(f"the stored model has format {about['format']}, from a later fedmrl. Upgrade fedmrl.")
        task, recipe = task or TaskSpec(**about["task"]), Recipe(**about["recipe"])
        learner = cls(about["name"], task, recipe, about["model"], about["seed"], hardware, method)
        learner.restore(tensors)
        return learner

    def _source(self, samples: Samples) -> BatchSource:
        return BatchSource(samples, self.task, self.hardware.device)

    def _turn(self, snapshot: bytes, data: Dataset, progress: float) -> Turn:
        """Take on this data's class prior, and decode the download."""
        self.method.count_classes(torch.from_numpy(np.array(data.train.y)))
        download = as_tensors(codec.decode(snapshot), self.hardware.device) if snapshot else {}
        seed = derive(self.seed, "client", self.name)
        return Turn(download, data.train, data.validation, progress, seed, self._extract)

    def _extract(self, samples: Samples) -> tuple[Features, Tensor]:
        """In the arithmetic of training, of which it is a part."""
        with self.hardware.autocast():
            features, y = scoring.extract(self.method, self._source(samples))
        return {name: rows.float() for name, rows in features.items()}, y


def first_shared_model(task: TaskSpec, recipe: Recipe, seed: int) -> SharedModel:
    return SharedModel(as_arrays(shared_model(task, recipe, seed).state_dict()))


def score_alone(learner: Learner, data: Dataset, rounds: int) -> float:
    """The test accuracy that the same private model reaches in as many rounds with no federation."""
    alone = Learner(
        learner.name, learner.task, learner.recipe, learner.model, learner.seed, learner.hardware, Standalone
    )
    for round in range(1, rounds + 1):
        alone.train(b"", data, round, rounds)
    return alone.evaluate(data.test)[alone.variant]


def _untied(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as the tied weights of a user's model do."""
    owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in state.items()}
    return {name: t if owners[t.untyped_storage().data_ptr()] == name else t.clone() for name, t in state.items()}
