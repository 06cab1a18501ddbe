"""Bad input gets one message with the remedy and a failing status, and touches nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import covtrace
from support.coverage import read_coverage
from support.programs import COVTRACE, build
from support.targets import changed_bytes

NOBODY = 65534


def refusal(*arguments, status=1, **options):
    Path("covtrace.db").write_text("an earlier recording")
    result = covtrace(*arguments, status=status, **options)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert Path("covtrace.db").read_text() == "an earlier recording"
    assert not list(Path().glob("covtrace.db?*"))
    return result.stderr


def program(name, content):
    Path(name).write_bytes(content)
    Path(name).chmod(0o755)
    return f"./{name}"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "-p PID"),
        (["-p", "x"], "not a whole number"),
        (["-p", "1", "--", "true"], "not both"),
        (["-p", "1", "-d", "soon"], "not a duration"),
        (["-p", "1", "--level", "branch"], "neither function nor line"),
        (["--frobnicate"], "unknown option --frobnicate"),
        (["reprot"], "unknown command 'reprot'"),
        (["ctl", "-p", "1", "mark"], "one name"),
    ],
)
def test_wrong_usage(arguments, cause):
    message = refusal(*arguments, status=2)
    assert cause in message and "--help" in message


@pytest.mark.parametrize("command", [[], ["ctl"], ["doctor"]])
def test_help_has_examples(command):
    assert f"covtrace {' '.join(command)}".strip() + " -p 4242" in covtrace(*command, "-h").stdout


def test_no_such_process():
    assert "there is no process 99999999" in refusal("-p", 99999999)
    assert "cannot find the command" in refusal("--", "./missing")


@pytest.mark.root
def test_a_thread_is_not_a_process(start):
    target = start(build("server.c"))
    (thread,) = set(os.listdir(f"/proc/{target.pid}/task")) - {str(target.pid)}
    assert f"use -p {target.pid}" in refusal("-p", thread)


@pytest.mark.root
@pytest.mark.parametrize("own", [False, True])
def test_no_permission(start, open_folder, own):
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    target = start(shutil.copy(build("server.c"), open_folder), **(user if own else {}))
    executable = shutil.copy(COVTRACE, open_folder)
    assert "sudo" in refusal("-p", target.pid, executable=executable, **user)


@pytest.mark.root
def test_a_script_or_a_corrupt_program_is_not_run():
    message = refusal("--", program("script", b"#!/bin/sh\ntouch ran\n"))
    assert "script" in message and "--module" in message and not Path("ran").exists()
    assert "corrupt" in refusal("--", program("cut", build("spawned.c").read_bytes()[:200]))


@pytest.mark.root
def test_lines_need_debug_information(start):
    subprocess.run(["strip", "-o", "stripped", build("server.c")], check=True)
    target = start("./stripped")
    assert "-g" in refusal("-p", target.pid, "--level", "line")
    assert "-g" in refusal("--level", "line", "--", "./stripped")


@pytest.mark.root
@pytest.mark.parametrize("option", ["--module", "--include", "--function"])
def test_filters_that_match_nothing(start, option):
    target = start(build("server.c"))
    assert option in refusal("-p", target.pid, option, "nothing")
    assert changed_bytes(target.pid) == 0
    # What a command will load is not known beforehand.
    assert option in refusal(option, "nothing", "--", build("spawned.c"), "0")


@pytest.mark.root
@pytest.mark.parametrize("option", ["-o", "--ready-file"])
def test_an_unwritable_path_is_found_before_the_command_runs(option):
    assert "missing/file" in refusal(option, "missing/file", "--", build("spawned.c"))


@pytest.mark.root
def test_the_attach_has_one_deadline(start):
    target = start(build("busy.c"))
    assert "--timeout" in refusal("-p", target.pid, "--timeout", "1ms")
    assert changed_bytes(target.pid) == 0
    assert target.finish() == "right\n"


@pytest.mark.root
def test_a_plan_too_large_for_perf_events_names_what_would_fit(start):
    branches = "".join(f"if (flag == {number}) flag++;\n" for number in range(7000))
    Path("large.c").write_text(
        f"#include <stdio.h>\nvolatile int flag;\nvoid large(void) {{\n{branches}}}\n"
        'int main(void) { puts("ready"); fflush(stdout); getchar(); }\n'
    )
    subprocess.run(["gcc", "-g", "large.c", "-o", "large"], check=True)
    target = start("./large")
    assert "--level function" in refusal("-p", target.pid, "--avoid", "uprobe-multi")
    covtrace("-p", target.pid, "--avoid", "uprobe-multi", "--level", "function", "-d", "1ms")
    assert read_coverage().functions["large"] is False


@pytest.mark.root
def test_under_sudo_the_command_and_the_files_are_the_users(open_folder):
    environment = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    result = covtrace("--ready-file", "ready", "--", "id", "-u", env=environment)
    assert result.stdout == f"{NOBODY}\n"
    assert [(open_folder / name).stat().st_uid for name in ("covtrace.db", "ready")] == [NOBODY] * 2


@pytest.mark.root
def test_doctor_tells_what_a_target_offers(start):
    subprocess.run(["strip", "-o", "stripped", build("server.c")], check=True)
    assert ": lines, " in covtrace("doctor", "-p", start(build("server.c")).pid).stdout
    assert "no lines" in covtrace("doctor", "-p", start("./stripped").pid).stdout
    assert "no process" in covtrace("doctor", "-p", 99999999, status=1).stdout


@pytest.mark.root
def test_doctor_gives_the_remedy_for_missing_privileges(open_folder):
    executable = shutil.copy(COVTRACE, open_folder)
    result = covtrace("doctor", status=1, executable=executable, user=NOBODY)
    assert "FAILS" in result.stdout and "sudo" in result.stdout
