"""The client step, as every worker runs it, on this machine or in a cluster."""

import time
from functools import cache, lru_cache

import safetensors.torch
import torch

from fedmrl.errors import Diverged, InputError
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.methods import METHODS
from fedmrl.recipes import Recipe
from fedmrl.shared_model import SharedModel
from fedmrl.task import TaskSpec
from simulator.faults import corrupt
from simulator.jobs import Job, Result
from simulator.settings import Settings


def begin(settings: Settings, task: TaskSpec, device: str) -> tuple[SharedModel, dict[str, str]]:
    """The first shared model, which is empty if the method shares none, and what this worker trains on."""
    if settings.method not in METHODS:
        raise InputError(f"'{settings.method}' is not a method. Choose one of: {', '.join(METHODS)}.")
    hardware = _hardware(device, settings.precision)
    learner, _ = _learner(task, settings.recipe, settings.models[0], settings.seed, hardware, settings.method)
    shares = "shared" in learner.method.models()
    about = {"device": hardware.device.type, "precision": hardware.precision}
    if hardware.device.type == "cuda":
        about["gpu"] = torch.cuda.get_device_name(hardware.device)
    return first_shared_model(task, settings.recipe, settings.seed) if shares else SharedModel({}), about


def run(job: Job, device: str) -> Result:
    started, settings = time.perf_counter(), job.settings
    hardware = _hardware(device, settings.precision)
    learner, untrained = _learner(job.task, settings.recipe, job.model, settings.seed, hardware, settings.method)
    learner.restore(safetensors.torch.load_file(job.reads["state"]) if "state" in job.reads else untrained)
    learner.name = job.name
    data, snapshot = job.dataset(), job.reads["snapshot"].read_bytes()
    if not job.writes:
        learner.settle(snapshot, data)
        return Result(variant=learner.variant, validation=learner.scores, test=learner.evaluate(data.test))

    try:
        trained = learner.train(snapshot, data, job.round, settings.rounds)
    except Diverged:
        return Result(diverged=True)
    safetensors.torch.save_file(learner.tensors(), job.writes["state"])
    payload = trained.payload
    if payload and job.fault:
        payload = corrupt(payload, job.fault, settings.recipe.upload_bits)
    job.writes["update"].write_bytes(payload)
    seconds = time.perf_counter() - started
    validation = learner.evaluate(data.validation) if job.validate else {}
    return Result(seconds, False, trained.trained, trained.loss, learner.method.choose_variant(validation), validation)


@cache
def _hardware(device: str, precision: str) -> Hardware:
    return Hardware.choose(device, precision, threads=1)


@lru_cache(maxsize=16)
def _learner(
    task: TaskSpec, recipe: Recipe, model: str, seed: int, hardware: Hardware, method: str
) -> tuple[Learner, dict[str, torch.Tensor]]:
    """One learner serves all clients of an architecture in turn. It comes with the state that they start from."""
    learner = Learner("", task, recipe, model, seed, hardware, method)
    return learner, {name: tensor.clone() for name, tensor in learner.tensors().items()}
