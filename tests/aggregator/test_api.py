import csv
import io
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice
from benchmarks.fleet.rig import Rig, api_of, on_loopback, wait_for

HOSTILE = '=cmd|"/c calc"!A1 <img src=x> a/b + # }\n'


@pytest.fixture
def served(tmp_path):
    settings = on_loopback() | {"rounds": 2, "min_clients": 1, "heartbeat": 1}
    with tally.found(tmp_path / "fed", **settings) as federation, Rig(tmp_path) as rig:
        rig.serve(federation)
        with api_of(federation) as api:
            yield rig, federation, api


def test_nothing_but_health_and_login_answers_without_the_token(served):
    rig, federation, api = served
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/healthz"]
    others = [
        "/",
        "/openapi.json",
        "/docs",
        "/static/dashboard.js",
        "/healthz/",
        "/healthz%2f../api/status",
        "/nothing",
    ]
    routes += [("get", path) for path in others]
    assert len(routes) > 15
    cookie = f"fedmrl-{federation.id}"
    with httpx.Client(base_url=api.base_url, trust_env=False) as stranger:
        for headers in [{}, {"Authorization": "Bearer"}, {"Authorization": b"Bearer \xff"}, {"Cookie": f"{cookie}=x"}]:
            assert {stranger.request(*route, headers=headers).status_code for route in routes} == {401}
        assert stranger.get("/healthz").json() == {"ok": True}
        assert stranger.get("/login", params={"token": "é"}).status_code == 401

        link = next(word for word in rig.log("serve").split() if "/login?" in word)
        assert "<h1>fedmrl</h1>" in stranger.get(link, follow_redirects=True).text
        assert stranger.post("/api/pause").status_code == 401, "another site's form could send this"
        assert not federation.status().paused
        assert stranger.post("/api/pause", headers={"X-Fedmrl": "1"}).status_code == 204
    assert api.post("/api/invite", content=bytes(2**20 + 1)).status_code == 413


def test_the_operator_runs_a_federation_through_the_api(served):
    rig, federation, api = served

    def post(path, **body):
        return api.post(f"/api/{path}", json=body).raise_for_status()

    post("pause")
    lines = post("invite", names=["d0", "d1", "d2"]).json()
    refusal = api.post("/api/invite", json={"names": ["a/b"]})
    assert refusal.status_code == 409 and "'a/b' cannot name a device" in refusal.json()["detail"]
    post("revoke", name="d2")
    post("extend", rounds=1)
    post("classes", names=["<b>a/b+#"])
    devices = [LightDevice.invited_by(lines["d0"], tally.count), LightDevice.invited_by(lines["d1"])]
    devices[1].train = lambda device, job: device.failed(job, HOSTILE)
    rig.run_crowd(devices)
    wait_for(lambda: api.get("/api/status").json()["states"] == {"idle": 2, "revoked": 1})
    post("resume")
    wait_for(lambda: api.get("/api/status").json()["states"] == {"finished": 2, "revoked": 1})

    assert api.get("/api/status").json()["task"]["classes"] == ["no", "yes", "<b>a/b+#"]
    assert [done["round"] for done in api.get("/api/rounds", params={"last": 2}).json()] == [2, 3]
    assert api.get("/api/devices").json()[1]["error"] == HOSTILE.replace("\n", " ")
    rows = list(csv.DictReader(io.StringIO(api.get("/api/devices.csv").text)))
    assert [row["error"] for row in rows] == ["", "'" + HOSTILE.replace("\n", " "), ""]
    families = text_string_to_metric_families(api.get("/metrics").text)
    metrics = {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}
    assert metrics["fedmrl_rounds_finished",] == 3
    assert metrics["fedmrl_devices", "revoked"] == 1
    assert metrics["fedmrl_model_bytes_total", "up"] == sum(done.bytes_up for done in federation.history()) > 0
    assert "calc" not in str(metrics)

    post("rollback", round=1)
    assert (federation.status().round, federation.status().paused) == (1, True)


def test_schemathesis_finds_no_server_error_and_no_untrue_schema(served):
    rig, federation, api = served
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    )
    options = f"--checks {checks} --max-examples 30 --seed 0 --generation-database none --no-color".split()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json", *options]
    result = subprocess.run(
        [*command, "-H", f"Authorization: Bearer {federation.keys.token()}"],
        cwd=rig.folder,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 13" in result.stdout
    assert rig.processes["serve"].poll() is None
    assert "Traceback" not in rig.log("serve")
