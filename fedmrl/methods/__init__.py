"""Methods: which models a client holds, what they learn from, and how they predict."""

from fedmrl.methods.base import Method
from fedmrl.methods.controls import FedAvg, Standalone
from fedmrl.methods.matryoshka import FedMRL

METHODS: dict[str, type[Method]] = {"fedmrl": FedMRL, "standalone": Standalone, "fedavg": FedAvg}
