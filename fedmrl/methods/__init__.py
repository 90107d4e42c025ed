"""Methods: which models a client holds, what they learn from, what is exchanged, and how they predict."""

from fedmrl.methods.base import Method
from fedmrl.methods.controls import FedAvg, Standalone
from fedmrl.methods.custom_server import CustomServer, Upload
from fedmrl.methods.matryoshka import FedMRL
from fedmrl.methods.readout import Readout
from fedmrl.methods.state import Tensors
from fedmrl.methods.turn import Turn, class_means

__all__ = [
    "CustomServer",
    "FedAvg",
    "FedMRL",
    "Method",
    "Readout",
    "Standalone",
    "Tensors",
    "Turn",
    "Upload",
    "class_means",
]
