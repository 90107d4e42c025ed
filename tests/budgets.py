"""Privacy budgets worked out with no library, from the definitions."""

import numpy as np


def renyi_epsilon(noise, rate, rounds, delta):
    """The sampled Gaussian's Rényi divergence by numerical integration, then Balle et al. 2020, theorem 21."""
    best = np.inf
    for order in 1 + np.geomspace(0.05, 300, 150):
        x, step = np.linspace(-12 * noise, order + 12 * noise, 4000, retstep=True)
        log_density = -(x**2) / (2 * noise**2) - np.log(noise * np.sqrt(2 * np.pi))
        with np.errstate(divide="ignore"):
            log_ratio = np.logaddexp(np.log(1 - rate), np.log(rate) + (2 * x - 1) / (2 * noise**2))
        divergence = (np.logaddexp.reduce(log_density + order * log_ratio) + np.log(step)) / (order - 1)
        best = min(best, rounds * divergence + np.log(1 - 1 / order) - np.log(delta * order) / (order - 1))
    return best
