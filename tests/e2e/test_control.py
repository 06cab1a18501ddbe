"""covtrace ctl, spans, and the live view."""

import os
import pty
import random
import shutil
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from support.commands import TIMEOUT, covtrace, wait_until
from support.coverage import check_lines, read_coverage
from support.programs import COVTRACE, build
from support.targets import changed_bytes, status_of, suspend, traps_during

pytestmark = pytest.mark.root
NOBODY, DAEMON = 65534, 1


def ctl(target, *arguments, **options):
    return covtrace("ctl", "-p", target.pid, *arguments, **options)


def span(name, recording="covtrace.db"):
    return read_coverage(recording, "--test", name)


def connect(pid):
    [path] = Path("/run/covtrace").glob(f"*-{pid}.socket")
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.settimeout(TIMEOUT)
    client.connect(str(path))
    return client


@pytest.mark.core
def test_a_detached_recording_gives_results_on_demand(start):
    target = start(build("server.c"))
    assert "background" in covtrace("-p", target.pid, "--detach").stderr
    target.ask("first")
    assert status_of(target.pid)["state"] == "recording"
    ctl(target, "snapshot", "-o", "early.db")
    target.ask("old")
    assert "server.c" in ctl(target, "snapshot").stdout
    check_lines("server.c", {"first", "old"})
    ctl(target, "reset")
    target.ask("second")
    assert "server.c" in ctl(target, "stop").stdout
    assert changed_bytes(target.pid) == 0
    check_lines("server.c", "first", read_coverage("early.db"))
    check_lines("server.c", "second")
    assert "no covtrace is recording" in ctl(target, "status", status=1).stderr


def test_a_detached_attach_that_fails_says_so(start):
    target = start(build("server.c"))
    result = covtrace("-p", target.pid, "--detach", "--module", "nothing", status=1)
    assert "matches no program" in result.stderr


@pytest.mark.core
@pytest.mark.parametrize("options", [[], ["--avoid", "forced-writes"], ["--avoid", "uprobe-multi"]])
def test_each_span_has_what_ran_in_it(start, attach, options):
    target = start(build("server.c"))
    recording = attach(target.pid, *options)
    target.ask("old")
    for name in ("first", "second", "fork", "first"):
        ctl(target, "mark", f"the {name} <test>")
        target.ask(name)
    recording.stop()
    for name in ("first", "second", "fork"):
        check_lines("server.c", name, span(f"the {name} <test>"))
    check_lines("server.c", {"old", "first", "second", "fork"})


@pytest.mark.parametrize("toolchain", ["gcc -O0", "gcc -O2", "clang -O2"])
@pytest.mark.parametrize("framework", ["cmocka", "gtest"])
def test_a_test_covers_what_it_covers_alone(framework, toolchain):
    if framework == "cmocka":
        suite, pattern = build("cmocka_suite.c", f"{toolchain} -lcmocka"), "test_*"
        names = ["test_add", "test_add_clamps", "test_divide", "test_divide_by_zero"]
        tests = {name: name for name in names}
    else:
        suite = build("gtest_suite.cpp", f"{toolchain} -lgtest -lgtest_main")
        pattern = "*::TestBody*"
        tests = {
            f"Calculator_{name}_Test::TestBody*": f"--gtest_filter=Calculator.{name}"
            for name in ("Add", "AddClamps", "Divide", "DivideByZero")
        }
    covtrace("-o", "suite.db", "--test-function", pattern, "--", suite)
    seen = []
    for name, selection in tests.items():
        covtrace("--", suite, selection)
        seen.append(read_coverage().lines("calculator.h"))
        assert span(name, "suite.db").lines("calculator.h") == seen[-1]
    assert all(seen.count(lines) == 1 for lines in seen)


@pytest.mark.parametrize("options", [[], ["--avoid", "file-links"]])
def test_no_hit_is_lost_among_marks_forks_and_threads(start, attach, options):
    target = start(build("marked.c"))
    recording = attach(target.pid, *options)
    places = ["in_main", "in_thread", "in_child"]
    chosen = random.Random(6).choices(places, k=120)
    for number, place in enumerate(chosen):
        ctl(target, "mark", number)
        target.ask(place)
    wait_until(lambda: traps_during(target.pid, lambda: target.ask(chosen[-1])) == 0, "no traps")
    assert "could not be held" not in recording.stop()
    assert changed_bytes(target.pid) == 0
    assert target.finish() == "right\n"
    for number, place in enumerate(chosen):
        functions = span(number).functions
        assert [name for name in places if functions.get(name)] == [place]


def test_clients_that_hang_or_send_rubbish_disturb_nothing(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid)
    silent = [connect(target.pid) for _ in range(100)]
    rubbish = random.Random(6)
    for size in (1, 3, 8, 1036, 100000):
        for start_of in (b"", struct.pack("I", 1)):
            with connect(target.pid) as client:
                client.send((start_of + rubbish.randbytes(size))[:size])
                assert b"\0" * 8 != client.recv(2000)[4:12]
    with connect(target.pid) as client:
        client.send(struct.pack("II", 2, 0))
        assert b"speaks control version 1, not 2" in client.recv(2000)
    ctl(target, "mark", "first")
    target.ask("first")
    recording.stop()
    for client in silent:
        client.close()
    check_lines("server.c", "first", span("first"))


def test_a_call_has_a_deadline_and_a_version(start, attach):
    target = start(build("server.c"))
    recording = attach(target.pid)
    [path] = Path("/run/covtrace").glob(f"*-{target.pid}.socket")
    suspend(recording.process.pid)
    assert "in time" in ctl(target, "status", "--timeout", "100ms", status=1).stderr
    recording.process.send_signal(signal.SIGCONT)
    recording.stop()

    def answer_as_a_later_release():
        with server.accept()[0] as client:
            client.recv(2000)
            client.send(struct.pack("I", 2) + bytes(5000))

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(path))
        server.listen()
        threading.Thread(target=answer_as_a_later_release).start()
        result = ctl(target, "status", status=None)
        path.unlink()
    assert result.returncode == 1 and "control version 2" in result.stderr


def test_only_root_and_the_user_who_started_it_may_call(start, attach, open_folder):
    target = start(build("server.c"))
    attach(target.pid, prefix=["env", f"SUDO_UID={NOBODY}", f"SUDO_GID={NOBODY}"])
    executable = shutil.copy(COVTRACE, open_folder)
    ctl(target, "snapshot", "-o", "mine.db", executable=executable, user=NOBODY)
    assert Path("mine.db").stat().st_uid == NOBODY
    refused = ctl(target, "stop", status=1, executable=executable, user=DAEMON)
    assert "another user's" in refused.stderr
    ctl(target, "stop")


def test_a_terminal_shows_totals_and_the_latest_functions(start, spawn):
    target = start(build("server.c"))
    screen, terminal = pty.openpty()
    recording = spawn(
        *("env", "TERM=xterm", COVTRACE, "-p", target.pid),
        stdout=subprocess.DEVNULL,
        stderr=terminal,
    )
    shown = bytearray()

    def shows(text):
        shown.extend(os.read(screen, 65536))
        return text in shown

    wait_until(lambda: shows(b"functions 0 of"), "the totals")
    target.ask("second")
    wait_until(lambda: shows(b" second\033"), "the function's name")
    assert b"last hit" in shown
    recording.send_signal(signal.SIGINT)
    assert recording.wait(TIMEOUT) == 0
    os.close(screen)
    os.close(terminal)
