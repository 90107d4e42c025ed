"""Asks Opacus's Rényi accountant for the noise that a budget needs. It loads torch, so it runs as its own process:

python -m fedmrl.accountant EPSILON DELTA RATE ROUNDS
"""

import json
import sys
import warnings

import numpy as np
from opacus.accountants import RDPAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from opacus.accountants.utils import get_noise_multiplier

_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512]
"""Small budgets need higher orders than the library's usual ones."""
_MOST_ENTRIES = 500


def calibrate(epsilon: float, delta: float, rate: float, rounds: int) -> dict[str, object]:
    """The noise multiplier that spends `epsilon` in `rounds`, and what is spent on the way."""
    noise = get_noise_multiplier(
        target_epsilon=epsilon,
        target_delta=delta,
        sample_rate=rate,
        steps=rounds,
        epsilon_tolerance=epsilon / 1000,
        alphas=_ORDERS,
    )
    each = np.array(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS))
    counts = np.unique(np.linspace(1, rounds, min(rounds, _MOST_ENTRIES)).round().astype(int)).tolist()
    spent = {count: max(0.0, get_privacy_spent(orders=_ORDERS, rdp=each * count, delta=delta)[0]) for count in counts}
    return {"noise_multiplier": noise, "spent": spent}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The search passes through noise levels whose best order is out of range.
    print(json.dumps(calibrate(*map(json.loads, sys.argv[1:]))))
