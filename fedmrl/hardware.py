"""Where and in what precision a process trains."""

from dataclasses import dataclass

import torch

from fedmrl.allocator import keep_freed_memory
from fedmrl.errors import InputError

_GPU_BYTES_A_PROCESS = 5 * 10**9


def available_devices() -> list[str]:
    """Every GPU that torch can use, or else the CPU."""
    if torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps"] if torch.backends.mps.is_available() else ["cpu"]


def resolve_device(name: str) -> str:
    """The full name of the device that `name` stands for."""
    found = available_devices()
    full = {"auto": found[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if full not in (*found, "cpu"):
        choices = ", ".join(dict.fromkeys(["auto", "cpu", *found]))
        raise InputError(f"device '{name}' is not available to torch on this machine. Choose from: {choices}.")
    return full


def processes_for(gpu: str) -> int:
    """How many training processes a GPU should get. One leaves it idle between jobs, and past four they only queue."""
    if not gpu.startswith("cuda"):
        return 1
    return min(max(torch.cuda.get_device_properties(gpu).total_memory // _GPU_BYTES_A_PROCESS, 1), 4)


def _has_bf16(device: torch.device) -> bool:
    """Asked of the hardware and never timed, so that a seed repeats. Emulated bf16 is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    """`bf16` or `fp32`: the arithmetic of training. Weights, momentum and scoring are always fp32."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", threads: int | None = None) -> "Hardware":
        """Resolve both settings, and set this process up for training."""
        if precision not in ("auto", "fp32", "bf16"):
            raise InputError(f"'{precision}' is not a precision. Choose auto, fp32 or bf16.")
        chosen = torch.device(resolve_device(device))
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
            # By default cuDNN rounds fp32 to ten bits, and may add a gradient's terms in any order.
            torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
        if threads:
            torch.set_num_threads(threads)
        keep_freed_memory()
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def seed(self, seed: int) -> None:
        """`torch.manual_seed` would take a millisecond over the kinds of device that are not there."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            getattr(torch, self.device.type).manual_seed(seed)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")
