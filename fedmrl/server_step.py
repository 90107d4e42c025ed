"""The server's optimiser: from a round's averaged change to the step that the shared model takes."""

import numpy as np
from threadpoolctl import ThreadpoolController

from fedmrl.recipes import Recipe
from fedmrl.tensors import Weights, is_statistic

_FAINT = 1e-4
_EVEN_CLASSES, _MANY_CLASSES = 25, 100
_BLAS = ThreadpoolController()


def accelerated(change: Weights, velocity: Weights, recipe: Recipe) -> tuple[Weights, Weights]:
    """The step, and the velocity for the next round. Normalisation statistics take the change as it is."""
    steps, after = dict(change), {}
    for name, step in change.items():
        if is_statistic(name):
            continue
        if recipe.server_momentum:
            step = after[name] = step + recipe.server_momentum * velocity.get(name, 0)
        length = recipe.orthogonal_step * _reach(name, step)
        steps[name] = length * _orthogonalised(step) if length else step
    return steps, after


def _reach(name: str, step: np.ndarray) -> float:
    """How much of the recipe's longer step a tensor takes. At 0 it takes the plain one.

    Normalisation follows every convolution, so a long step cannot make one run away; it can a perceptron's layers. A
    header's row is moved only by the clients that hold its class, so the more classes, the more a mean dilutes it.
    """
    if name == "header.weight":
        return (min(len(step), _MANY_CLASSES) / _EVEN_CLASSES) ** 0.5
    return float(step.ndim > 2)


def _orthogonalised(step: np.ndarray) -> np.ndarray:
    """The step with the same singular vectors and the same norm, and nearly equal singular values.

    A few directions dominate a mean of clients' changes, and the rest would learn slowly. This is the idea of the Muon
    optimiser (Jordan et al. 2024), applied once a round. Directions that hold next to nothing are not blown up.
    """
    rows = step.reshape(len(step), -1).astype(np.float64)
    if not rows.any():
        return step
    tall = rows.shape[0] > rows.shape[1]
    rows = rows.T if tall else rows
    with _BLAS.limit(limits=1):  # the same bits on any machine size, and no threads left spinning beside the workers
        squares, vectors = np.linalg.eigh(rows @ rows.T)
        even = (vectors / np.sqrt(squares.clip(0) + _FAINT * squares.max())) @ vectors.T @ rows
        even *= np.linalg.norm(rows) / np.linalg.norm(even)
    return (even.T if tall else even).reshape(step.shape).astype(step.dtype)
