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


def is_armed(pid):
    return changed_bytes(pid) > 0


@pytest.mark.parametrize("victims", ["recorder", "both"])
def test_every_target_outlives_sigkill(start, attach, capsys, victims):
    program = build("busy.c")
    target = start(program, "fork")
    began = time.monotonic()
    attach(target.pid, *OPTIONS).wait()
    lifetime = time.monotonic() - began
    target.finish()

    moments = random.Random(victims)
    kills = int(os.environ.get("KILLS", 0)) // (1 if victims == "recorder" else 4)
    trapping = 0
    for number in range(kills):
        target = start(program, *["fork"] * (number % 2))
        recording = attach(target.pid, *OPTIONS, wait=False)
        # Most of a recording's life touches no target, so two kills in three aim at the rest.
        if number % 3 == 1:
            wait_until(lambda r=recording, t=target: r.ready.exists() or is_armed(t.pid), "a probe")
        elif number % 3 == 2:
            wait_until(recording.ready.exists, "the attach")
        time.sleep(moments.uniform(0, [lifetime, 0.05, 0.3][number % 3]))
        recording.process.kill()
        keepers = keepers_of(target.pid)
        for keeper in keepers if victims == "both" else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(keeper, signal.SIGKILL)
        recording.process.communicate()
        wait_until(lambda keepers=keepers: all(map(has_exited, keepers)), "the keeper's end")
        trapping += is_armed(target.pid)
        assert not is_stopped(target.pid)
        assert target.finish() == "right\n"

    with capsys.disabled():
        print(f"\n{kills} kills of {victims}: {trapping} targets left trapping")
    assert victims == "both" or trapping == 0
