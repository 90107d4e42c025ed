"""The runs, each as its difference from `edge` on the paper's hardest benchmark."""

from pathlib import Path
from typing import Any

from fedmrl.recipes import recipe_for
from simulator import Settings

BENCHMARK = {"data": "cifar100", "clients": 100, "partition": "classes:10"}
PRETRAINED = f"{Path(__file__).resolve().parents[2]}/examples/pretrained_model.py:resnet18"
_FIFTH_PRETRAINED = {"models": ["cnn-1", "cnn-2", "cnn-3", "cnn-4", PRETRAINED]}
_ONE_FAULTY = {"faulty": "scale:0.01"}


def _shared_alone(**changes: Any) -> dict[str, Any]:
    """Under `edge`, FedAvg trains the very same shared model as FedMRL does, in less time."""
    return {"method": "fedavg", "changes": changes}


RUNS: dict[str, dict[str, Any]] = {
    "edge": {},
    "paper": {"recipe": "paper"},
    "paper-standalone": {"recipe": "paper", "method": "standalone"},
    "standalone": {"method": "standalone"},
    "standalone-shared": {"method": "standalone", "models": ["shared"], "changes": {"private_lr": 1}},
    "fedavg": _shared_alone(),
    "paper-shared-model": _shared_alone(shared="cnn-5", d1=100),
    "no-orthogonal-step": _shared_alone(orthogonal_step=0),
    "no-server-momentum": _shared_alone(server_momentum=0),
    "no-prior": _shared_alone(prior=0),
    "no-cooldown": _shared_alone(cooldown=0),
    "no-compression": _shared_alone(upload_bits=32, download_bits=32),
    "group-norm": _shared_alone(norm="group"),
    "one-faulty": _shared_alone() | _ONE_FAULTY,
    "no-own-losses": {"changes": {"own_losses": False}},
    "no-distillation": {"changes": {"distil": 0}},
    "pretrained": _FIFTH_PRETRAINED,
    "pretrained-one-faulty": _FIFTH_PRETRAINED | _ONE_FAULTY,
}


def settings_for(name: str, epochs: int, **more: Any) -> Settings:
    row = dict(RUNS[name])
    recipe = recipe_for(row.pop("recipe", "edge"), epochs=epochs, **row.pop("changes", {}))
    return Settings(**BENCHMARK | row | more, recipe=recipe)
