"""The server's optimiser: from a round's averaged change to the step that the shared model takes."""

import numpy as np
from threadpoolctl import ThreadpoolController

from fedmrl.recipes import Recipe
from fedmrl.tensors import Weights, is_statistic

_FAINT = 1e-4
_BLAS = ThreadpoolController()


def accelerated(change: Weights, velocity: Weights, recipe: Recipe) -> tuple[Weights, Weights]:
    """The step, and the velocity for the next round. Normalisation statistics take the change as it is."""
    steps, after = dict(change), {}
    for name, step in change.items():
        if is_statistic(name):
            continue
        if recipe.server_momentum:
            step = after[name] = step + recipe.server_momentum * velocity.get(name, 0)
        if recipe.orthogonal_step and step.ndim > 2:
            step = recipe.orthogonal_step * _orthogonalised(step)
        steps[name] = step
    return steps, after


def _orthogonalised(step: np.ndarray) -> np.ndarray:
    """The step with the same singular vectors and the same norm, and nearly equal singular values.

    A few directions dominate a mean of clients' changes, and the rest would learn slowly. This is the idea of the Muon
    optimiser (Jordan et al. 2024), applied once a round. Directions that hold next to nothing are not blown up.
    """
    rows = step.reshape(len(step), -1).astype(np.float64)
    if not rows.any():
        return step
    with _BLAS.limit(limits=1):  # the same bits on any machine size, and no threads left spinning beside the workers
        squares, vectors = np.linalg.eigh(rows @ rows.T)
        even = (vectors / np.sqrt(squares.clip(0) + _FAINT * squares.max())) @ vectors.T @ rows
        even *= np.linalg.norm(rows) / np.linalg.norm(even)
    return even.reshape(step.shape).astype(step.dtype)
