"""How far to trust each of several models, judged on held-out samples."""

from collections.abc import Sequence

import torch
from torch import Tensor

DOUBT = 10.0
"""The pull towards trusting the first model alone, in units of summed log-likelihood. More data outweighs it."""

_SWEEPS = 30
_LONGEST_STEP = 0.25
_SETTLED = 1e-4


def fit_shares(logits: Sequence[Tensor], prior: Tensor, y: Tensor) -> Tensor:
    """Shares of at least zero for which `prior + sum(share * logits)` explains `y` best, by Newton steps in turn."""
    members = torch.stack(list(logits))
    start = torch.zeros(len(members), device=members.device)
    start[0] = 1
    shares = start.clone()
    for _ in range(_SWEEPS):
        before = shares.clone()
        for index, member in enumerate(members):
            chances = (prior + torch.tensordot(shares, members, dims=1)).softmax(1)
            expected = (chances * member).sum(1, keepdim=True)
            slope = (expected - member.gather(1, y[:, None])).sum() + DOUBT * (shares[index] - start[index])
            curvature = (chances * (member - expected).square()).sum() + DOUBT
            shares[index] = (shares[index] - (slope / curvature).clamp(-_LONGEST_STEP, _LONGEST_STEP)).clamp(min=0)
        if (shares - before).abs().max() < _SETTLED:
            break
    return shares
