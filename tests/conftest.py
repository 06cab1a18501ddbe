"""Skips what needs root for other users, fails on a skip in CI, and ends what a test started."""

import functools
import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.targets import Attachment, Target, spawning  # noqa: E402


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root: run sudo make test")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, as the real user and with no debuginfod server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_PROGRAMS", f"{tmp_path}.programs")
    monkeypatch.setenv("COVTRACE_PLAN_CACHE", "")
    for name in ("SUDO_UID", "SUDO_GID", "DEBUGINFOD_URLS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def spawn():
    """Starts a process as subprocess.Popen does, and kills its group when the test ends."""
    with spawning() as start:
        yield start


@pytest.fixture
def start(spawn):
    """Starts a support.targets.Target."""
    return functools.partial(Target, spawn)


@pytest.fixture
def attach(spawn):
    """Starts a support.targets.Attachment."""
    return functools.partial(Attachment, spawn)


@pytest.fixture
def open_folder(monkeypatch):
    """Moves the test to a folder that other users may use too."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        yield Path(folder)
