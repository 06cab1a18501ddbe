"""
SIGKILL at random moments. A fatal signal during a link's making can leak breakpoints in the
kernel, so this kills only where boot.py sets KILLS: in a guest.
"""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest
from support.commands import wait_until
from support.programs import build
from support.targets import changed_bytes, has_exited, keepers_of

pytestmark = [pytest.mark.root, pytest.mark.core]
OPTIONS = ["-d", "100ms", "--function", "mix1*", "--function", "work"]


def is_stopped(pid):
    states = []
    for path in Path(f"/proc/{pid}/task").glob("*/stat"):
        states.append(path.read_text().rpartition(")")[2].split()[0])
    return bool({"T", "t"} & set(states))


@pytest.mark.parametrize("victims", ["recorder", "both"])
def test_every_target_outlives_sigkill(start, attach, capsys, victims):
    program = build("busy.c")
    target = start(program, "fork")
    began = time.monotonic()
    attach(target.pid, *OPTIONS).wait()
    lifetime = time.monotonic() - began
    target.finish()

    moments = random.Random(victims)
    kills = int(os.environ.get("KILLS", 0)) // (1 if victims == "recorder" else 2)
    trapping = 0
    for number in range(kills):
        target = start(program, *["fork"] * (number % 2))
        recording = attach(target.pid, *OPTIONS, wait=False)
        # Every third moment counts from the end of the attach, to fall into the detach.
        if number % 3 == 0:
            wait_until(recording.ready.exists, "the attach")
        time.sleep(moments.uniform(0, 0.3 if number % 3 == 0 else lifetime))
        recording.process.kill()
        keepers = keepers_of(target.pid)
        for keeper in keepers if victims == "both" else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(keeper, signal.SIGKILL)
        recording.process.communicate()
        wait_until(lambda keepers=keepers: all(map(has_exited, keepers)), "the keeper's end")
        trapping += changed_bytes(target.pid) > 0
        assert not is_stopped(target.pid)
        assert target.finish() == "right\n"

    with capsys.disabled():
        print(f"\n{kills} kills of {victims}: {trapping} targets left trapping")
    assert victims == "both" or trapping == 0
