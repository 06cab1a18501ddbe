"""A recording is untrusted input: bad ones get a clear error, and none can reach other files."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.commands import covtrace
from support.consumers import agreed_totals, report
from support.made_up import Function, alter, encode, record, shop, source
from support.programs import COVTRACE

FORMATS = "table functions source never-run tests html markdown json lcov cobertura opencover sonar"
NOBODY = {"SUDO_UID": "65534", "SUDO_GID": "65534"}


def failure(*arguments):
    result = covtrace("report", *arguments, status=1)
    assert not result.stdout and result.stderr.count("\n") == 1
    return result.stderr


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("PRAGMA user_version = 2", "use a newer covtrace"),
        ("PRAGMA application_id = 1", "not a covtrace recording"),
        ("DELETE FROM results", "damaged in its results table"),
        ("UPDATE modules SET layout = substr(layout, 1, 30)", "damaged in its modules table"),
        ("UPDATE modules SET level = -1", "damaged in its modules table"),
        ("DELETE FROM spans WHERE id = 1", "damaged in its span_groups table"),
        (f"UPDATE modules SET layout = x'{encode(1 << 40).hex()}00'", "MiB once unpacked"),
        ("DROP TABLE notes; CREATE VIEW notes AS SELECT 'x' AS text", "damaged"),
        ("DROP TABLE notes; CREATE TABLE notes(n, text AS (hex(zeroblob(n))))", "damaged"),
        (
            "DELETE FROM modules; DELETE FROM results; DELETE FROM spans; DELETE FROM span_groups",
            "nothing to report",
        ),
    ],
)
def test_a_bad_recording_gets_a_clear_error(statements, message):
    shop()
    alter("covtrace.db", statements)
    assert message in failure()


def test_what_is_no_whole_recording():
    assert "covtrace -- CMD" in failure()
    shop()
    content = Path("covtrace.db").read_bytes()
    for size in (0, 10, 99, 4096, len(content) - 1):
        Path("cut.db").write_bytes(content[:size])
        assert "truncated" in failure("cut.db")
    assert "not a covtrace recording" in failure(source("notes.txt"))
    os.mkfifo("pipe")
    assert "not a regular file" in failure("pipe")


def test_checkpoints_are_pointed_out():
    shop("covtrace.db.partial", finished=False)
    assert "left covtrace.db.partial" in failure()
    assert "unfinished checkpoint" in covtrace("report", "covtrace.db.partial").stderr
    shop()
    os.utime("covtrace.db", (0, 0))
    assert "covtrace.db.partial is newer" in covtrace("report").stderr


def test_a_failure_loses_nothing():
    shop()
    content = Path("covtrace.db").read_bytes()
    covtrace("report", "-o", "covtrace.db", status=2)
    covtrace("merge", "-o", "covtrace.db", "covtrace.db", source("notes.txt"), status=1)
    assert Path("covtrace.db").read_bytes() == content
    assert "No space left" in failure("-o", "/dev/full")


def test_a_link_to_standard_output_is_written_through_and_kept():
    shop()
    Path("stdout").symlink_to("/proc/self/fd/1")
    with open("log", "w", buffering=1) as log:
        log.write("before\n")
        subprocess.run([COVTRACE, "report", "-o", "stdout"], stdout=log, check=True)
    assert Path("stdout").is_symlink()
    assert Path("log").read_text() == "before\n" + report()


def test_hostile_names_stay_text():
    hostile = "\x1b[2J\nDA:1,1\nend_of_record\r]]></script><img src=x>%s\udcff\ufffe"
    path = source("a" + re.sub("[/%]", "", hostile), "\x1b[2J\0</script>\udcff\n")
    files = {
        path: [Function(hostile, 1, "H.", ((hostile, hostile, 1),))],
        source("b.c"): [Function(hostile, 1, ".")],
    }
    name = hostile.replace("\udcff", "")
    record("covtrace.db", files, build=name, tests={name: {path: [1]}})
    assert agreed_totals() == (1, 3, 1, 2)
    outputs = [covtrace("report", "--format", name, "-o", "-") for name in FORMATS.split()]
    outputs += [
        covtrace("report", "--callers", "*"),
        covtrace("diff", "covtrace.db", "covtrace.db"),
    ]
    for result in outputs:
        assert not re.search(
            "[\x1b\0\ufffd\ufffe]|^DA:1,1\nend", result.stdout + result.stderr, re.M
        )


def test_a_path_in_a_recording_is_never_written_or_waited_for():
    victim = source("victim.c")
    os.mkfifo("pipe.c")
    paths = [victim, "../victim.c", Path.cwd() / "pipe.c", "/dev/zero", "/"]
    record("covtrace.db", {path: [Function("f", 1, "H")] for path in paths})
    before = set(Path().rglob("*")), victim.read_bytes()
    report("--format", "html", "-o", "site")
    assert set(Path().rglob("*")) - before[0] == {Path("site"), Path("site/index.html")}
    assert victim.read_bytes() == before[1]


@pytest.mark.root
def test_under_sudo_a_report_shows_only_what_the_user_can_read():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        secret, public = source(f"{folder}/secret.c", "swordfish\n"), source(f"{folder}/public.c")
        secret.chmod(0o600)
        record(f"{folder}/r.db", {path: [Function("f", 1, "H")] for path in (secret, public)})
        for name in ("html", "source"):
            text = report(f"{folder}/r.db", "--format", name, "-o", "-", env=NOBODY)
            assert "step(1)" in text and "swordfish" not in text
        report(f"{folder}/r.db", "--format", "html", "-o", "site", env=NOBODY)
        assert Path("site").stat().st_uid == Path("site/index.html").stat().st_uid == 65534
