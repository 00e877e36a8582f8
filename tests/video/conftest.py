import pytest

from support.camera import RtspCamera


@pytest.fixture
def camera():
    camera = RtspCamera()
    yield camera
    camera.stop()
