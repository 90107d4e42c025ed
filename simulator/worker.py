"""The client step, as every worker runs it, on this machine or in a cluster."""

import time
from functools import cache, cached_property
from typing import TYPE_CHECKING

import safetensors.torch
import torch

from fedmrl.errors import Diverged, InputError
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner
from fedmrl.methods.state import as_arrays
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from simulator.faults import corrupt
from simulator.jobs import Job, Result, overwrite
from simulator.methods import PLAIN, method_for, title
from simulator.settings import Settings

if TYPE_CHECKING:
    from simulator.flops import SampleCost

_BUILT_FROM = {"method", "method_checksum", "options", "recipe", "seed", "precision"}
_MOST_SEATS = 16
_seats: dict[tuple, "_Seat"] = {}
"""The least recently used first."""


def begin(settings: Settings, task: TaskSpec, device: str) -> tuple[SharedModel, dict[str, str]]:
    """The server's first state, which is empty if the method exchanges nothing, and what this worker trains on."""
    models = settings.models[:1] if settings.method in PLAIN else dict.fromkeys(settings.models)
    learners = [_seat(settings, task, model, device).untrained_learner() for model in models]
    first, *others = (as_arrays(learner.method.first_state()) for learner in learners)
    if any(first[name].shape != other[name].shape for other in others for name in first):
        widths = {learner.model: learner.method.models()["private"].width for learner in learners}
        raise InputError(
            f"{title(settings.method)} needs private models with features of one width, but "
            f"{', '.join(f'{model} has {width}' for model, width in widths.items())}. "
            f"Add --d1 {max(widths.values())}, which pads the narrower ones."
        )
    hardware = learners[0].hardware
    about = {"device": hardware.device.type, "precision": hardware.precision}
    if hardware.device.type == "cuda":
        about["gpu"] = torch.cuda.get_device_name(hardware.device)
    return SharedModel({name: array.copy() for name, array in first.items()}), about


def run(job: Job, device: str) -> Result:
    started, settings = time.perf_counter(), job.settings
    seat = _seat(settings, job.task, job.model, device)
    cost = seat.cost if settings.paper_metrics and job.writes else None
    learner = seat.learner
    learner.restore(safetensors.torch.load_file(job.reads["state"]) if "state" in job.reads else seat.untrained)
    learner.name = job.name
    data, snapshot = job.dataset(), job.reads["snapshot"].read_bytes()
    if not job.writes:
        learner.settle(snapshot, data)
        return Result(variant=learner.variant, validation=learner.scores, test=learner.evaluate(data.test))

    try:
        trained = learner.train(snapshot, data, job.round, settings.rounds)
    except Diverged:
        return Result(diverged=True)
    overwrite(job.writes["state"], safetensors.torch.save(learner.tensors(lean=True)))
    payload = trained.payload
    if payload and job.fault:
        payload = corrupt(payload, job.fault, learner.method.server.upload_bits(settings.recipe))
    overwrite(job.writes["update"], payload)
    seconds = time.perf_counter() - started

    validation = learner.evaluate(data.validation) if job.validate else {}
    variant, test, flops = learner.method.choose_variant(validation), {}, 0
    if cost:
        if seat.chooses_variant:
            learner.settle(None, data)
            variant, validation = learner.variant, learner.scores if job.validate else {}
        test, flops = learner.evaluate(data.test), cost.of(trained)
    return Result(seconds, False, trained.trained, trained.loss, variant, validation, test, trained.parameters, flops)


class _Seat:
    """One learner serves all clients of an architecture in turn. It comes with the state that they start from."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.untrained = {name: tensor.clone() for name, tensor in learner.tensors().items()}

    def untrained_learner(self) -> Learner:
        self.learner.restore(self.untrained)
        return self.learner

    @cached_property
    def cost(self) -> "SampleCost":
        from simulator.flops import sample_cost  # torch's counter takes over a second to load

        return sample_cost(self.untrained_learner())

    @cached_property
    def chooses_variant(self) -> bool:
        """Whether validation data decides which variant a client is scored by."""
        method = self.learner.method
        return len({method.choose_variant({variant: 100.0}) for variant in method.readouts()}) > 1


def _seat(settings: Settings, task: TaskSpec, model: str, device: str) -> _Seat:
    key = (settings.model_dump_json(include=_BUILT_FROM), task, model, device)
    if (seat := _seats.pop(key, None)) is None:
        hardware = _hardware(device, settings.precision)
        seat = _Seat(Learner("", task, settings.recipe, model, settings.seed, hardware, method_for(settings)))
    _seats[key] = seat
    if len(_seats) > _MOST_SEATS:
        del _seats[next(iter(_seats))]
    return seat


@cache
def _hardware(device: str, precision: str) -> Hardware:
    return Hardware.choose(device, precision, threads=1)
