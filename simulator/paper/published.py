"""Published accuracy, to be shown beside ours. Nothing is ever computed from it.

The baselines' rows are from the same authors' pFedES paper (Yi et al., AAAI 2025), which uses this same benchmark.
FedMRL's one cell is derived from the margins in its abstract: 53.67 + 8.48, and 37.21 + 24.94.
"""

_FAILED = "not converged"
_COLUMNS = [(data, clients) for clients in (10, 50, 100) for data in ("cifar10", "cifar100")]

_HETEROGENEOUS = {
    "standalone": ("96.53", "72.53", "95.14", "62.71", "91.97", "53.04"),
    "lg-fedavg": ("96.30", "72.20", "94.83", "60.95", "91.27", "45.83"),
    "fd": ("96.21", *[_FAILED] * 5),
    "fedproto": ("96.51", "72.59", "95.48", "62.69", "92.49", "53.67"),
    "fml": (_FAILED,) * 6,
    "fedkd": ("80.20", "53.23", "77.37", "44.27", "73.21", "37.21"),
    "fedapen": (_FAILED,) * 6,
    "fedgh": ("96.55", "72.60", "95.59", "63.29", "92.51", "53.69"),
    "fedtgp": ("96.43", "72.36", "95.53", "63.28", "92.50", "53.20"),
    "fedmrl": ("", "", "", "", "", "62.15 (derived)"),
}
_HOMOGENEOUS = {
    "standalone": ("96.35", "74.32", "95.25", "62.38", "92.58", "54.93"),
    "lg-fedavg": ("96.47", "73.43", "94.20", "61.77", "90.25", "46.64"),
    "fd": ("96.30", *[_FAILED] * 5),
    "fedproto": ("95.83", "72.79", "95.10", "62.55", "91.19", "54.01"),
    "fml": ("94.83", "70.02", "93.18", "57.56", "87.93", "46.20"),
    "fedkd": ("94.77", "70.04", "92.93", "57.56", "90.23", "50.99"),
    "fedapen": ("95.38", "71.48", "93.31", "57.62", "87.97", "46.85"),
}

CLIENTS_BETTER_THAN_FEDPROTO = {("cifar10", 100): "87", ("cifar100", 100): "99"}
"""In percent."""

SOURCE = (
    "Published numbers are from Yi et al., pFedES (AAAI 2025), whatever the budget here. "
    "FedMRL's is derived from the margins in its abstract."
)


def published(method: str, data: str, clients: int, homogeneous: bool) -> str:
    row = (_HOMOGENEOUS if homogeneous else _HETEROGENEOUS).get(method, ())
    return dict(zip(_COLUMNS, row, strict=False)).get((data, clients), "")
