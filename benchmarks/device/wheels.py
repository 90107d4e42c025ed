"""Fails unless every dependency has a wheel for 64-bit Arm Linux: python -m benchmarks.device.wheels [PYTHON...]"""

import subprocess
import sys
from pathlib import Path

PLATFORM = "aarch64-manylinux_2_35"
"""JetPack 6's glibc. Raspberry Pi OS 12 has a later one."""

if __name__ == "__main__":
    project = Path(__file__).parents[2] / "pyproject.toml"
    for version in sys.argv[1:] or ["3.10", "3.11", "3.13", "3.14"]:
        # Unlike pip, uv reads the dependencies' conditions for the other platform, and downloads only metadata.
        command = [sys.executable, "-m", "uv", "pip", "compile", str(project), "--no-header", "--no-annotate"]
        command += ["--only-binary", ":all:", "--python-platform", PLATFORM, "--python-version", version]
        done = subprocess.run([*command, "--no-python-downloads"], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"Python {version}: {done.stderr}")
        print(f"Python {version}: all {len(done.stdout.splitlines())} packages have an aarch64 or pure wheel")
