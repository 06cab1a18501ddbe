"""Debug information gives the same lines in every format, and wherever it lives."""

import functools
import http.server
import os
import re
import shutil
import threading
from pathlib import Path

import pytest
from support.commands import covtrace
from support.coverage import read_coverage
from support.oracles import run_quietly
from support.planning import build_linked, record

pytestmark = pytest.mark.root
each_compiler = pytest.mark.parametrize(
    "compiler", ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"]
)


def results(program, *options, **settings):
    coverage = record(program, "rare", options=options, **settings)
    return coverage.files, coverage.functions


def build_id(program):
    return re.search(r"Build ID: (\w+)", run_quietly("readelf", "--notes", program))[1]


def move_debug_information(program, destination, *options):
    destination.parent.mkdir(parents=True, exist_ok=True)
    run_quietly("objcopy", "--only-keep-debug", "--compress-debug-sections", program, destination)
    run_quietly("objcopy", "--strip-all", *options, program)


def by_build_id(folder, program):
    identity = build_id(program)
    return Path(folder, ".build-id", identity[:2], f"{identity[2:]}.debug")


@each_compiler
def test_every_format_gives_the_same_lines(compiler):
    expected = results(build_linked(f"{compiler} -gdwarf-5"))
    formats = ["-gdwarf-4", "-gz", "-gsplit-dwarf", "-gsplit-dwarf -gdwarf-4", "-gdwarf64"]
    for flags in formats + ["-gdwarf-3", "-gz=zlib-gnu"] * compiler.startswith("gcc"):
        assert results(build_linked(f"{compiler} {flags}")) == expected, flags


def test_split_files_are_found_after_a_move_or_named_as_missing():
    program = build_linked("gcc -O2 -gsplit-dwarf")
    expected = results(program)
    Path("moved").mkdir()
    for path in Path().glob("*.dwo"):
        shutil.move(path, "moved")
    assert results(program, "--debug-dir", "moved") == expected
    os.mkfifo("linked.dwo")  # opening it would block for ever
    coverage = record(program, "rare")
    assert "linked.dwo is missing" in coverage.summary and coverage.functions["main"]


@pytest.mark.parametrize("flags", ["", "-Wl,--build-id=none"])
@pytest.mark.parametrize("place", ["linked.dbg", ".debug/linked.dbg", "elsewhere/linked.dbg"])
def test_a_debuglink_is_followed(place, flags):
    program = build_linked(f"gcc -O2 {flags}")
    expected = results(program)
    move_debug_information(program, Path(place), f"--add-gnu-debuglink={place}")
    assert results(program, *["--debug-dir", "elsewhere"] * ("elsewhere" in place)) == expected


@pytest.mark.parametrize("flags", ["", "-Wl,--build-id=none"])
def test_the_debug_file_of_another_build_is_refused(flags):
    program = build_linked(f"gcc -O2 {flags}")
    move_debug_information(program, Path("linked.dbg"), "--add-gnu-debuglink=linked.dbg")
    move_debug_information(build_linked(f"gcc -O0 {flags}", "other"), Path("linked.dbg"))
    coverage = record(program, "rare")
    assert "from another build" in coverage.summary and not coverage.lines("linked.c")


def test_a_build_id_folder_is_searched():
    program = build_linked("clang -O2 -Wl,--build-id")
    expected = results(program)
    move_debug_information(program, by_build_id("debug", program))
    assert results(program, "--debug-dir", "debug") == expected


def share_through_dwz(program, link):
    shutil.copy(program, "sibling")
    run_quietly("dwz", "--multifile", "shared.debug", "--multifile-name", link, program, "sibling")


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5"])
def test_dwz_files_are_followed_or_named_as_missing(flags):
    program = build_linked(f"gcc -O2 {flags}")
    expected = results(program)
    share_through_dwz(program, "shared.debug")
    assert results(program) == expected
    Path("shared.debug").unlink()
    os.mkfifo("shared.debug")
    assert "dwz file shared.debug is missing" in record(program, "rare").summary


def test_debug_files_are_found_in_the_root_of_the_target():
    program = build_linked("gcc -O2 -static")
    expected = results(program)
    share_through_dwz(program, "/usr/lib/debug/.dwz/shared.debug")
    move_debug_information(program, by_build_id("root/usr/lib/debug", program))
    Path("root/usr/lib/debug/.dwz").symlink_to("/shared")
    Path("root/shared").mkdir()
    shutil.move("shared.debug", "root/shared")
    shutil.move(program, "root")
    covtrace("--", "unshare", "--root=root", "/linked", "rare")
    assert read_coverage().lines("linked.c") == next(
        lines for path, lines in expected[0].items() if path.endswith("linked.c")
    )


@pytest.fixture
def debuginfod():
    """Serves the folder "served" on loopback. Gives its address and the paths asked for so far."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory="served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_debuginfod_is_asked_only_when_it_is_set(debuginfod, monkeypatch, tmp_path):
    address, asked = debuginfod
    program = build_linked("gcc -O2")
    expected = results(program)
    path = f"/buildid/{build_id(program)}/debuginfo"
    move_debug_information(program, Path(f"served{path}"))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert "functions only" in record(program, "rare").summary and not asked
    monkeypatch.setenv("DEBUGINFOD_URLS", address)
    assert results(program) == expected
    assert asked == [path]


def test_corrupt_dwarf_is_a_clear_error():
    program = build_linked("gcc -O2")
    Path("noise").write_bytes(b"\x20\0\0\0\x05\0" + b"\xff" * 30)
    run_quietly("objcopy", "--update-section", ".debug_line=noise", program)
    result = covtrace("--", program, "rare", status=None)
    assert result.returncode and f"debug information of {program} is corrupt" in result.stderr
