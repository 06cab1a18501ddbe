"""Targets whose files and pids are not where covtrace's are."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace
from support.consumers import report_json
from support.containers import OWN_PIDS, make_image, mount_overlay
from support.coverage import check_lines
from support.programs import COVTRACE, TOOLCHAINS, build
from support.targets import changed_bytes, children_of

pytestmark = pytest.mark.root
each_toolchain = pytest.mark.parametrize("toolchain", TOOLCHAINS)


@pytest.mark.core
@each_toolchain
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_the_mapped_file_is_used(start, attach, toolchain, fate):
    shutil.copy(build("server.c", toolchain), "program")
    target = start("./program")
    os.unlink("program")
    if fate == "replaced":
        shutil.copy(build("spawned.c"), "program")
    recording = attach(target.pid)
    target.ask("first")
    recording.stop()
    check_lines("server.c", "first")


def start_container(start, name, program):
    """Runs `program` as /app/server, in an overlay of an image that all containers share."""
    if not Path("image").exists():
        make_image("image", program)
    script = f"{mount_overlay(name)} && chroot {name}/root /app/server"
    container = start(*OWN_PIDS, "sh", "-c", script.replace("chroot", "exec chroot"))
    return container, *children_of(container.pid)


@each_toolchain
def test_a_container_is_covered_and_its_twin_is_not(start, attach, toolchain):
    program = build("server.c", toolchain)
    container, pid = start_container(start, "one", program)
    twin, twin_pid = start_container(start, "two", program)
    recording = attach(pid)
    container.ask("first")
    for _ in range(6):
        container.ask("fork")
    twin.ask("second")
    assert changed_bytes(twin_pid) == 0
    recording.stop()
    assert changed_bytes(pid) == 0
    check_lines("server.c", {"first", "fork"})
    assert [module["path"] for module in report_json()["modules"]] == ["/app/server"]


@pytest.mark.core
def test_covtrace_in_a_pid_namespace_of_its_own(start):
    program = build("server.c")
    outsider = start(program)
    command = [*OWN_PIDS, COVTRACE, "--", program]
    subprocess.run(command, input="first\n" + "fork\n" * 8, text=True, check=True)
    assert changed_bytes(outsider.pid) == 0
    check_lines("server.c", {"start", "first", "fork"})


def test_three_capabilities_are_enough(start, attach):
    capabilities = "-all,+bpf,+perfmon,+sys_ptrace"
    limited = ["setpriv", f"--bounding-set={capabilities}", f"--inh-caps={capabilities}"]
    target = start(*limited, build("server.c"))
    recording = attach(target.pid, prefix=limited)
    target.ask("first")
    target.ask("fork")
    assert "unobserved" not in recording.stop()
    check_lines("server.c", {"first", "fork"})
    covtrace("doctor", "-p", target.pid)
