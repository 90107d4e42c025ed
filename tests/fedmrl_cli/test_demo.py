import json
import subprocess

import numpy as np
import onnxruntime
import psutil

from benchmarks.fleet.rig import FEDMRL, wait_for
from fedmrl.data import read


def processes_in(folder):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if any(str(folder) in word for word in each.info["cmdline"] or ())]


def test_the_demo_survives_being_killed_and_leaves_good_onnx_files_and_no_process(cli, tmp_path):
    out = tmp_path / "demo"
    arguments = ["demo", "--clients", "2", "--rounds", "5", "--out", str(out)]
    with subprocess.Popen([*FEDMRL, *arguments], stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("Round 1 of") or line.startswith("Round 2 of") for line in first.stderr)
        assert len(processes_in(out)) == 4
        first.kill()
    wait_for(lambda: not processes_in(out))

    result = cli(*arguments)
    assert result.returncode == 0, result.stderr
    assert not processes_in(out)
    summary = json.loads((out / "summary.json").read_text())
    assert len((out / "rounds.jsonl").read_text().splitlines()) == 5
    assert summary["accuracy"] > 85
    assert len({device["model"] for device in summary["devices"]}) == 2
    for device, row in zip(summary["devices"], result.stdout.splitlines()[1:], strict=False):
        test = read(str(out / "data" / f"{device['name']}.npz")).test
        session = onnxruntime.InferenceSession(out / f"{device['name']}.onnx")
        answers = session.run(None, {session.get_inputs()[0].name: test.inputs()})[0].argmax(1)
        accuracy = 100 * np.mean(answers == test.y)
        assert row.split()[:3] == [device["name"], device["model"], f"{accuracy:.1f}%"]
        assert row.split()[4] == f"{accuracy - device['alone']:+.1f}"

    refusal = cli(*arguments, "--seed", 1)
    assert (refusal.returncode, "another seed" in refusal.stderr) == (2, True)
