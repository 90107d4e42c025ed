"""Three real devices behind one shared link of 100 kB/s, with 200 ms of delay and 5% loss in each direction.

Needs root, iproute2, nftables, vde-switch and vde-wirefilter.

python -m benchmarks.fleet.slow_link [ROUNDS] [embedded|mosquitto]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aggregator
from benchmarks.fleet import digits
from benchmarks.fleet.isolation import isolate
from benchmarks.fleet.rig import Rig, wait_for

HUB, DEVICES = "192.0.2.1", "192.0.2.2"
_SHAPE = """set -e
ip link set lo up
ip address add {address}/24 dev {tap}
ip link set {tap} up
tc qdisc add dev {tap} root tbf rate 100kbps burst 4kb latency 1s
nft -f - <<END
table ip lossy {{
  chain input {{
    type filter hook input priority 0;
    iifname {tap} counter
    iifname {tap} numgen random mod 100 < 5 counter drop
  }}
}}
END
"""


def lay_link(rig: Rig) -> list[str]:
    """Returns the prefix that runs a command at the link's far end."""
    far = rig.start("namespace", "unshare", "--net", "sleep", 3600)
    wait_for(lambda: Path(f"/proc/{far.pid}/comm").read_text() == "sleep\n")
    there, switch = ["nsenter", f"--net=/proc/{far.pid}/ns/net"], rig.folder / "switch"
    rig.start("switch", "vde_switch", "--hub", "--tap", "near", "--sock", switch, stdin=subprocess.PIPE)
    wait_for((switch / "ctl").exists, 10)
    rig.start("delay", "wirefilter", "-v", f"{switch}:tap://far", "-d", 200, stdin=subprocess.PIPE)
    move = ["ip", "link", "set", "far", "netns", str(far.pid)]
    wait_for(lambda: subprocess.run(move, capture_output=True).returncode == 0, 10)
    subprocess.run(["sh", "-c", _SHAPE.format(tap="near", address=HUB)], check=True)
    subprocess.run([*there, "sh", "-c", _SHAPE.format(tap="far", address=DEVICES)], check=True)
    return there


def main(rounds: int = 3, broker: str = "embedded") -> None:
    isolate()
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
        there, task = lay_link(rig), digits.share_out(rig.folder)["ann"].task
        where = {"host": HUB} if broker == "embedded" else {"broker": f"mqtts://{HUB}"}
        federation = aggregator.init(rig.folder / "fed", task, recipe="edge", rounds=rounds, min_clients=3, **where)
        began = time.monotonic()
        rig.serve(federation, "--exit-when-done")
        for name, line in federation.invite(list(digits.MODELS)).items():
            rig.start(name, *there, *digits.client(rig.folder, name, line))
        for name in (*digits.MODELS, "serve"):
            assert rig.processes[name].wait(600 * rounds) == 0, rig.log(name)
        print(f"every device exported within {time.monotonic() - began:.0f} s")
        for done in federation.history():
            traffic = f"{done.bytes_down / 1e3:.0f} kB down, {done.bytes_up / 1e3:.0f} kB up"
            print(f"round {done.round}: {done.updates} of {done.selected} updates in {done.seconds:.0f} s, {traffic}")
        sys.stdout.flush()
        subprocess.run([*there, "sh", "-c", "nft list ruleset | grep counter"], check=True)


if __name__ == "__main__":
    main(*[int(text) if text.isdecimal() else text for text in sys.argv[1:]])  # type: ignore[arg-type]
