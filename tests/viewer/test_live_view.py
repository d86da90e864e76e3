"""The page in headless Chromium, served by `horizon view` in its own process."""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.harness import HORIZON, run_horizon, wait_until
from tracker import Fix
from tracker.config import StreamSettings
from tracker.layers import Layers
from tracker.stream.publisher import Publisher
from tracker.stream.snapshot_server import SnapshotServer
from tracker.stream.sockets import Sockets

ENDPOINT = f"ipc://@mav-horizon-test/{os.urandom(4).hex()}"
BANKED = Fix("tracking", 0.0, math.radians(20), math.radians(10), 0.01, 0.01, confidence=0.9)
LAYERS = Layers(
    squares=np.array([[20.0, 20, 60, 60]]),
    discriminants=np.array([[20.0, 30, 60, 50]]),
    sky_probability=np.ones((32, 32), np.float32),
    horizon=np.array([[0.0, 100], [159, 100]]),
    masked=np.array([[False, False], [False, True]]),
)
expect.set_options(timeout=30_000)


class FakeService:
    """The service's real sockets, publishing the fix that the test sets."""

    def __init__(self):
        self.fix, self.age_s, self.sent_count, self.layer_count, self.running = BANKED, 0.0, 0, 0, True
        self.image = np.zeros((120, 160, 3), np.uint8)

    def run(self):
        health = {"fps": 50.0, "latency_ms": 1.5, "skipped": 0}
        with (
            contextlib.closing(Sockets(StreamSettings(ENDPOINT))) as sockets,
            contextlib.closing(SnapshotServer(ENDPOINT, lambda: health)) as server,
        ):
            publisher = Publisher(sockets, ENDPOINT, live=True)
            while self.running:
                message = publisher.send(self.fix, self.sent_count, time.monotonic_ns() - round(1e9 * self.age_s))
                image = None if message["status"] == "no_video" else self.image
                server.serve_requests(message, image, None, self._get_layers)
                self.sent_count += 1
                time.sleep(0.02)

    def _get_layers(self):
        self.layer_count += 1
        return LAYERS


@pytest.fixture
def fake_service():
    fake_service = FakeService()
    thread = threading.Thread(target=fake_service.run)
    thread.start()
    yield fake_service
    fake_service.running = False
    thread.join()


@pytest.fixture(scope="module")
def viewer():
    with subprocess.Popen([*HORIZON, "view", ENDPOINT, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        process.url = process.stdout.readline().strip()
        yield process
        process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, viewer):
    errors = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith((viewer.url, "data:")) or errors.append(request.url))
        page.goto(viewer.url)
        yield page
    assert not errors


def assert_displayed(page, status, roll):
    expect(page.locator("#status")).to_have_text(status)
    expect(page.locator("#roll")).to_have_text(roll)
    expect(page.locator("#instrument")).to_be_visible(visible=roll != "–")


def read_image(page):
    with urllib.request.urlopen(page.get_attribute("#image", "src")) as jpeg:
        return cv2.imdecode(np.frombuffer(jpeg.read(), np.uint8), cv2.IMREAD_COLOR)


def test_the_attitude_and_the_layers_show_on_a_phone(fake_service, page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert_displayed(page, "TRACKING", "+20.0°")
    for name, text in {"pitch": "+10.0°", "fps": "50.0 fps", "latency": "1.5 ms", "masked": "25%"}.items():
        expect(page.locator(f"#{name}")).to_have_text(text)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    matrix = "ball => (m => [m.b, m.f])(ball.transform.baseVal.consolidate().matrix)"
    right_end_falls, centre_falls = wait_until(lambda: any(moved := page.locator("#ball").evaluate(matrix)) and moved)
    assert right_end_falls < 0 < centre_falls  # right bank raises the right end, and nose up lowers the middle

    assert read_image(page)[100, 30, 1] > 200 and read_image(page)[:48].max() < 30
    assert read_image(page)[65:85, 110:150].max() > 60  # the masked quadrant
    page.get_by_label("Pruned tree").check()
    wait_until(lambda: read_image(page)[20, 40].min() > 150)
    page.get_by_label("Sky probability").check()
    wait_until(lambda: read_image(page)[5, 140, 0] > 60)

    page.get_by_label("Horizon").uncheck()
    page.reload()
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == [False, True, True]


def test_the_first_screen_of_a_phone_has_the_attitude_and_the_whole_reason(fake_service, page):
    reason = "the horizon is out of view, and the image has too little texture near its edges"
    fake_service.fix = replace(
        BANKED, status="coasting", propagation="gyro", reason=reason, gyro_bias=(0.3, 0, 0.4), suggested_hfov=1.0
    )
    for name, text in {"reason": f"on the gyro: {reason}", "gyro-bias": "28.6°/s", "lens-warning": "57°"}.items():
        expect(page.locator(f"#{name}")).to_contain_text(text)
    for width, height in (844, 390), (667, 331), (360, 640):
        page.set_viewport_size({"width": width, "height": height})
        for name in "reason", "image", "roll", "pitch":
            expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)
        assert page.locator("#reason").evaluate("e => e.scrollWidth <= e.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_image_quality_follows_the_links_speed(fake_service, page):
    fake_service.image = np.random.default_rng(0).integers(90, 160, (480, 640, 3), np.uint8)
    wait_until(lambda: len(page.get_attribute("#image", "src") or "") > 80_000)
    network = page.context.new_cdp_session(page)
    conditions = {"offline": False, "latency": 0, "downloadThroughput": 125_000, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", conditions)
    expect(page.locator("#slow-link")).to_be_visible()
    wait_until(lambda: len(page.get_attribute("#image", "src")) < 0.2 * 125_000)
    assert_displayed(page, "TRACKING", "+20.0°")


def test_every_outage_hides_the_attitude(fake_service, viewer, page):
    assert_displayed(page, "TRACKING", "+20.0°")
    fake_service.age_s = 2
    assert_displayed(page, "STALE", "–")
    fake_service.age_s, fake_service.fix = 0, Fix("coasting", roll=-0.1)
    assert_displayed(page, "COASTING", "−5.7°")
    fake_service.fix = Fix("no_video", reason="<b>unplugged</b>")
    assert_displayed(page, "NO VIDEO", "–")
    expect(page.locator("#notice")).to_have_text("<b>unplugged</b>")
    fake_service.fix = BANKED
    assert_displayed(page, "TRACKING", "+20.0°")
    viewer.send_signal(signal.SIGSTOP)
    try:
        assert_displayed(page, re.compile("STALE|DISCONNECTED"), "–")
    finally:
        viewer.send_signal(signal.SIGCONT)
    assert_displayed(page, "TRACKING", "+20.0°")
    fake_service.running = False
    assert_displayed(page, "NO SERVICE", "–")


def test_a_real_service_is_found_when_it_starts(page, start_service):
    assert_displayed(page, "NO SERVICE", "–")
    clip = Path(__file__).parents[2] / "replay_videos/farmland.mp4"
    start_service(clip, "--hfov", 70, "--loop", endpoint=ENDPOINT).wait_for()
    assert_displayed(page, "TRACKING", re.compile(r"\d°"))
    expect(page.locator("#replay")).to_be_visible()
    wait_until(lambda: read_image(page).shape == (480, 640, 3))


def test_the_service_computes_no_layers_without_a_page(fake_service, viewer):
    wait_until(lambda: b'"image"' in urllib.request.urlopen(f"{viewer.url}state").read())
    layer_count, sent_count = fake_service.layer_count, fake_service.sent_count
    wait_until(lambda: fake_service.sent_count > sent_count + 20)
    assert fake_service.layer_count == layer_count


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [("state", {"method": "POST"}, 501), ("page.js", {}, 404), ("state", {"headers": {"Host": "other.test"}}, 403)],
)
def test_the_server_is_local_and_read_only(viewer, path, options, status):
    assert viewer.url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match=str(status)):
        urllib.request.urlopen(urllib.request.Request(viewer.url + path, **options))


def test_a_port_in_use_gives_one_line(viewer):
    result = run_horizon("view", ENDPOINT, "--port", re.search(r":(\d+)/", viewer.url)[1])
    assert result.returncode == 2 and re.fullmatch(r"horizon: .*in use.*--port\n", result.stderr)
