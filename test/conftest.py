import importlib
import sys

import pytest
from hypothesis import settings

from support import TERM_PACKAGE_DIST_INFO, TERM_PACKAGE_ENTRY_POINTS, TEST_FOLDER
from thrust_rl_ros.inference.session import CudaUnavailableError, prepare_cuda

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def why_no_cuda():
    try:
        prepare_cuda()
    except CudaUnavailableError as error:
        return str(error)
    return ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_cuda()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def black_boxes(tmp_path_factory, monkeypatch):
    """Where a node that was not told otherwise writes them: never among the user's own."""
    home = tmp_path_factory.getbasetemp() / "ros_home"
    monkeypatch.setenv("ROS_HOME", str(home))
    return home / "black_box"


@pytest.fixture
def no_gpu():
    if not why_no_cuda():
        pytest.skip("needs a machine without a GPU")


@pytest.fixture
def users_package(tmp_path, monkeypatch):
    """Installs support/users_terms.py the way pip or colcon would, for this process and its children."""
    folder = tmp_path / "site" / TERM_PACKAGE_DIST_INFO
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: users-terms\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(TERM_PACKAGE_ENTRY_POINTS)
    monkeypatch.setattr(sys, "path", [str(folder.parent), *sys.path])
    monkeypatch.setenv("PYTHONPATH", f"{folder.parent}:{TEST_FOLDER}", prepend=":")
    importlib.invalidate_caches()


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing the curves and the animation takes longer than a short run."""
    monkeypatch.setattr("thrust_rl_ros.learn.metrics.curves.Curves.draw", lambda *_: None)
    monkeypatch.setattr("thrust_rl_ros.learn.runner.trainer.Trainer._animate", lambda *_: None)
