"""Runs covtrace, and waits for things to happen."""

import os
import subprocess
import time

from support.programs import COVTRACE

TIMEOUT = float(os.environ.get("TEST_TIMEOUT", 120))


def covtrace(*arguments, status=0, **options):
    """Runs covtrace to its end, and checks its exit status unless `status` is None."""
    result = subprocess.run(
        [COVTRACE, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=TIMEOUT,
        **options,
    )
    assert status is None or result.returncode == status, (result.returncode, result.stderr)
    return result


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.002)
    return result
