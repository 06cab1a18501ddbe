"""
SIGKILL at random moments. A fatal signal during a link's making can leak breakpoints in the
kernel, so this kills only where boot.py sets KILLS: in a guest.
"""

import contextlib
import os
import random
import signal
import time

import pytest
from support.commands import wait_until
from support.coverage import read_coverage
from support.programs import build
from support.targets import changed_bytes, has_exited, has_stubs, keepers_of, thread_states

pytestmark = pytest.mark.root
KILLS = int(os.environ.get("KILLS", 0))
OPTIONS = ["-d", "100ms", "--function", "mix10*", "--function", "work"]
COUNTING = [*OPTIONS, "--counts", "--branches", "-d", "300ms"]


def is_stopped(pid):
    return bool({"T", "t"} & thread_states(pid))


def is_armed(pid):
    return changed_bytes(pid) > 0


@pytest.mark.parametrize(
    ("victims", "share", "options"),
    [
        pytest.param("recorder", 3 / 4, OPTIONS, marks=pytest.mark.core, id="recorder"),
        pytest.param("both", 1 / 4, OPTIONS, marks=pytest.mark.core, id="both"),
        pytest.param("both", 1 / 8, COUNTING, marks=pytest.mark.stubs, id="counting"),
    ],
)
def test_every_target_outlives_sigkill(start, attach, capsys, victims, share, options):
    program = build("busy.c")
    target = start(program, "fork")
    began = time.monotonic()
    attach(target.pid, *options).wait()
    lifetime = time.monotonic() - began
    target.finish()

    moments = random.Random(victims)
    kills = int(KILLS * share)
    trapping = 0
    for number in range(kills):
        target = start(program, *["fork"] * (number % 2))
        recording = attach(target.pid, *options, wait=False)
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
        if has_stubs(target.pid):
            attach(target.pid, *OPTIONS).wait()
            assert not has_stubs(target.pid)
        assert target.finish() == "right\n"

    when = " while counting" * (options is COUNTING)
    with capsys.disabled():
        print(f"\n{kills} kills of {victims}{when}: {trapping} targets left changed")
    assert victims == "both" or trapping == 0


@pytest.mark.stubs
def test_stubs_come_and_go_on_a_busy_target(start, attach):
    target = start(build("busy.c"), "fork", env={**os.environ, "PAUSE": "5000"})
    for _ in range(KILLS // 8 or 1):
        recording = attach(target.pid, "--counts", "--branches", "--function", "mix10*")
        wait_until(lambda: has_stubs(target.pid), "stubs")
        recording.stop()
        assert not is_armed(target.pid) and not has_stubs(target.pid)
    assert target.finish() == "right\n"


@pytest.mark.stubs
def test_stubs_outlive_a_killed_keeper_until_the_next_attach(start, attach):
    target = start(build("counts/crowd.c"))
    recording = attach(target.pid, "--counts")
    target.ask("threads 200000")
    assert has_stubs(target.pid)
    if KILLS:
        [keeper] = keepers_of(target.pid)
        os.kill(keeper, signal.SIGKILL)
        recording.process.communicate()
        wait_until(lambda: has_exited(keeper), "the keeper's end")
        assert has_stubs(target.pid)
    else:
        recording.stop()
    target.ask("children 200000")

    recording = attach(target.pid)
    assert not has_stubs(target.pid)
    target.ask("alone 4")
    recording.stop()
    assert not is_armed(target.pid) and read_coverage().functions["quarter"]
    target.finish()
