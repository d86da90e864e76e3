import contextlib

import pytest

from tests.service.fake_camera import FakeCamera
from tests.service.harness import Service


@pytest.fixture
def start_service(tmp_path):
    """`start_service(source, *flags, settings="toml")` runs `horizon run` on a free port until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Service(tmp_path, *arguments, **options))


@pytest.fixture
def fake_camera():
    with contextlib.closing(FakeCamera()) as camera:
        yield camera
