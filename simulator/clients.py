"""Who the clients of a run are: their names, data and private models."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedmrl import data as readers
from fedmrl.data.samples import Dataset
from fedmrl.errors import InputError
from fedmrl.models.catalog import PAPER_CNNS, models_for, resolve_model
from simulator.faults import assign_faults, poisoned
from simulator.folder import RunFolder
from simulator.methods import method_for, server_for, with_method_spelled_out
from simulator.partitions import partition
from simulator.settings import Settings

if TYPE_CHECKING:
    from fedmrl.learner import Learner

_USUAL_CLIENTS = 10


@dataclass(frozen=True)
class Client:
    data: Dataset
    model: str
    fault: str | None


def make_clients(settings: Settings) -> tuple[dict[str, Client], Settings]:
    """The clients by name, and the settings with every default and relative path spelled out."""
    settings = with_method_spelled_out(settings)
    if settings.partition == "files":
        datasets = readers.read_each(settings.data, settings.reading)
        if settings.clients not in (None, len(datasets)):
            raise InputError(f"{settings.data} makes {len(datasets)} clients, not {settings.clients}. Omit --clients.")
    else:
        whole = readers.read(settings.data, options=settings.reading)
        shares = partition(whole, settings.partition, settings.clients or _USUAL_CLIENTS, settings.seed)
        datasets = {str(number): share for number, share in enumerate(shares)}

    task = next(iter(datasets.values())).task
    usual_models = list(PAPER_CNNS) if task.kind == "image" else models_for(task)
    models = tuple(resolve_model(name, task) for name in settings.models or usual_models)
    faults = assign_faults(settings.faulty, list(datasets), settings.seed)
    clients = {
        name: Client(poisoned(dataset, faults.get(name)), models[number % len(models)], faults.get(name))
        for number, (name, dataset) in enumerate(datasets.items())
    }
    spelled_out = {
        "data": str(readers.locate(settings.data)),
        "clients": len(clients),
        "participation": settings.participation or min(1.0, _USUAL_CLIENTS / len(clients)),
        "models": models,
        "recipe": settings.defences.fit(settings.recipe),
    }
    return clients, settings.model_copy(update=spelled_out)


def fingerprint(clients: dict[str, Client]) -> str:
    """Covers the task, every label and a sample of each split: enough to notice that a run's data has changed."""
    digest = hashlib.sha256(next(iter(clients.values())).data.task.model_dump_json(exclude_none=True).encode())
    for name, client in clients.items():
        for samples in client.data.splits.values():
            digest.update(name.encode() + samples.y.tobytes() + samples.inputs(slice(1)).tobytes())
    return digest.hexdigest()


def load_client(run: Path, client: str | int) -> "tuple[Learner, Dataset]":
    """A client as the run's last snapshot left it, built on that snapshot's shared model."""
    from fedmrl.hardware import Hardware
    from fedmrl.learner import Learner

    folder, name = RunFolder(Path(run)), str(client)
    clients, settings = make_clients(folder.settings())
    folder.check(settings, fingerprint(clients))
    progress = folder.progress()
    if name not in clients:
        raise InputError(f"{run} has no client '{name}'. Its clients are {next(iter(clients))} to {list(clients)[-1]}.")
    if name not in progress.last_trained:
        raise InputError(f"{run}: client {name} has not trained yet, so it has no model.")
    file = folder.client_file(name, progress.last_trained[name])
    if not file.exists():
        raise InputError(f"{run}: its weights were dropped when it finished. `reproduce --keep-weights` keeps them.")
    learner = Learner.from_bytes(file.read_bytes(), Hardware.choose("cpu"), method=method_for(settings))
    downloads = server_for(settings).downloads(folder.shared_model(progress), {name: clients[name].data.train.y})
    learner.settle(downloads[name], clients[name].data)
    return learner, clients[name].data
