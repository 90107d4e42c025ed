"""The dashboard in real Chromium, over a real `serve` with 1,000 devices on its books."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.fleet import tally
from benchmarks.fleet.crowd import LightDevice, weights_of
from benchmarks.fleet.rig import Rig, on_loopback, wait_for
from fedmrl import codec

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "<img src=x onerror=\"document.title='hit'\"><b>a/b+#</b>" + "w" * 150

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)


@pytest.fixture
def opened(tmp_path):
    settings = on_loopback() | {"rounds": 5, "min_clients": 3}
    with tally.found(tmp_path / "fed", **settings) as federation, Rig(tmp_path) as rig, sync_playwright() as playwright:
        rig.serve(federation)
        wait_for(lambda: federation.status().broker_connected)
        page, complaints = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        origin = f"http://127.0.0.1:{federation.settings.http_port}"
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or complaints.append(request.url))
        page.goto(f"{origin}/login?token={federation.keys.token()}")
        yield rig, federation, page
        assert (complaints, page.title()) == ([], "fedmrl")


def submit(page, dialog, **fields):
    page.locator(f"nav [data-opens={dialog}]").click()
    for name, text in fields.items():
        page.locator(f"#{dialog} [name={name}]").fill(text)
    page.locator(f"#{dialog} menu button").last.click()


def test_the_operator_invites_watches_revokes_pauses_and_rolls_back(opened):
    rig, federation, page = opened
    expect(page.locator("#doing")).to_have_text("Round 1 needs 3 devices online and has 0.")
    submit(page, "invite", names="d0 <b>")
    expect(page.locator("#invite output")).to_contain_text("'<b>' cannot name a device")
    page.locator("#invite").get_by_text("Cancel").click()
    submit(page, "invite", names="d0, d1\nd2")
    expect(page.locator("#lines input")).to_have_count(3)
    devices = [LightDevice.invited_by(field.input_value(), tally.count) for field in page.locator("#lines input").all()]
    page.get_by_text("Close").click()

    devices[2].train = lambda device, job: tally.count(device, job) if job.round < 3 else None
    rig.run_crowd(devices)
    expect(page.locator("#doing")).to_have_text("Round 3 waits for d2.")
    expect(page.locator("#delivery")).to_contain_text("2 of 3 delivered")
    expect(page.locator("#traffic-chart circle")).to_have_count(4)
    page.locator("#pause").click()
    expect(page.locator("#pause")).to_have_text("Resume")
    page.locator("#filter").select_option("awaited")
    expect(page.locator("#devices td.name")).to_have_text(["d2"])
    page.locator("#devices button").click()
    page.locator("#revoke .danger").click()
    expect(page.locator("#rounds")).to_have_text("3 of 5")
    assert tally.audit(federation)[-1] == ["d0", "d1"]

    submit(page, "extend", rounds="4")
    submit(page, "rollback", round="1")
    expect(page.locator("#rounds")).to_have_text("1 of 9")
    expect(page.locator("#traffic-chart circle")).to_have_count(2)
    submit(page, "classes", name=HOSTILE[:90])
    expect(page.locator("#known")).to_have_text(f"So far: no, yes, {HOSTILE[:90]}")
    rig.kill("serve")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_thousand_devices_can_be_searched_on_a_phone_and_their_text_stays_text(opened):
    rig, federation, page = opened
    federation.change(min_clients=1)
    rig.run_crowd(
        [LightDevice.invited_by(federation.invite(["d7"])["d7"], lambda device, job: device.failed(job, HOSTILE))]
    )
    wait_for(lambda: federation.status().states == {"failed": 1})
    federation.invite([f"sensor-{number}" for number in range(998)] + ["x" * 63])
    page.set_viewport_size({"width": 360, "height": 740})

    expect(page.locator("#shown")).to_have_text(re.compile("1.25 of 1,000"))
    expect(page.locator("#devices td.error").first).to_contain_text(HOSTILE)
    assert page.locator("#devices img, #devices b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#next").click()
    expect(page.locator("#devices td.name").first).to_have_text("sensor-24")
    page.locator("#search").fill("SENSOR-99")
    expect(page.locator("#devices td.name")).to_have_text(["sensor-99", *(f"sensor-{n}" for n in range(990, 998))])
    page.locator("#search").fill("xxx")
    expect(page.locator("#devices td.name")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_device_that_stands_out_round_after_round_is_marked_and_one_that_does_once_is_not(opened):
    rig, federation, page = opened

    def train(device, job):
        loud = device.name == "d1" or (device.name, job.round) == ("d2", 5)
        change = {name: np.full_like(array, 1000 if loud else 1) for name, array in weights_of(job.snapshot).items()}
        return codec.encode(change), 10

    federation.change(min_clients=5)
    lines = federation.invite([f"d{slot}" for slot in range(5)])
    rig.run_crowd([LightDevice.invited_by(line, train) for line in lines.values()])
    expect(page.locator("#rounds")).to_have_text("5 of 5")
    expect(page.locator("#devices tr.marked td.name")).to_have_text(["d1"])
    page.locator("#filter").select_option("standing out")
    expect(page.locator("#devices td.error")).to_have_text(["Stands out: its updates are far larger than the others'."])
