"""Federations on a broker that the operator runs."""

import getpass
import subprocess

import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice
from benchmarks.fleet.rig import MOSQUITTO, listening, on_loopback, wait_for
from edge_client.identity import Identity
from edge_client.probe import probe
from fedmrl.wire.access import Login
from fedmrl_cli.children import free_ports

pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


def test_a_federation_moves_from_the_embedded_broker_to_mosquitto_with_no_new_invitations(rig):
    def train(device, job):
        return tally.count(device, job) if job.round == 1 or "mosquitto" in rig.processes else None

    federation = tally.found(rig.folder / "fed", rounds=3, **on_loopback())
    rig.serve(federation)
    rig.run_crowd([LightDevice.invited_by(line, train) for line in federation.invite(["d0", "d1"]).values()])
    wait_for(federation.history)
    rig.kill("serve")
    rig.mosquitto(federation)
    assert rig.serve(federation, "--broker", federation.settings.address.url, "--exit-when-done").wait(120) == 0
    assert tally.audit(federation) == [["d0", "d1"]] * 3


def test_a_broker_with_its_own_certificate_passwords_and_a_128_kb_cap(rig):
    port, http_port = free_ports(2)
    here = rig.folder
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=broker -addext subjectAltName=DNS:localhost"
    subprocess.run(f"{certify} {names}".split(), cwd=here, check=True, capture_output=True)
    (here / "passwords").write_text("hub:one\nd0:two\n")
    subprocess.run(["mosquitto_passwd", "-U", here / "passwords"], check=True, capture_output=True)
    (here / "own.conf").write_text(
        f"user {getpass.getuser()}\nmax_packet_size 131072\npassword_file {here}/passwords\n"
        f"listener {port} 127.0.0.1\ncertfile {here}/cert.pem\nkeyfile {here}/key.pem\n"
    )
    rig.start("mosquitto", MOSQUITTO, "-c", here / "own.conf")
    wait_for(lambda: listening(port))

    broker = {"broker_ca": str(here / "cert.pem"), "broker_username": "hub", "broker_password": "one"}
    settings = {"broker": f"mqtts://localhost:{port}", "http_port": http_port, "rounds": 2, "min_clients": 1}
    federation = tally.found(here / "fed", ballast=300_000, **broker, **settings)
    mistyped = federation.invite(["d0"], login=Login(username="d0", password="too"))["d0"]
    assert [finding.check for finding in probe(here, mistyped, 60) if not finding.ok] == ["credentials"]
    line = federation.invite(["d0"], replace=True, login=Login(username="d0", password="two"))["d0"]
    rig.run_crowd([LightDevice.invited_by(line, tally.count)])
    assert rig.serve(federation, "--exit-when-done").wait(120) == 0
    assert tally.audit(federation) == [["d0"]] * 2

    Identity.of(here, line, f"mqtts://127.0.0.1:{port}").save(here)
    assert "IP address mismatch" in probe(here, None, 60)[-1].detail
