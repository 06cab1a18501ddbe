"""Profiles as their readers see them, and beside perf and BCC."""

import ctypes
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import debian
from support.commands import covtrace
from support.profiles import Profiling, fixture, line_of, pprof, run, start_perf

pytestmark = pytest.mark.root

LUA_WORK = """
print("ready") io.flush() io.read()
local stop = os.clock() + %s
while os.clock() < stop do
    local words = {}
    for n = 1, 2000 do words[n] = (n * 7919 %% 1000 .. "abc"):gsub("%%d", "x%%0") end
    table.sort(words, function(left, right) return #left < #right end)
end
"""


def profile_shares(program, output):
    covtrace("profile", "-F", 999, "-o", output, "--", program, 10, status=7)


def test_pprof_shows_lines_inlined_frames_and_threads():
    profile_shares(fixture("shares.c"), "cpu.pb.gz")
    assert re.search(
        rf"burn \S*/stacks/burn.h:\d+ \(inline\)\n"
        rf" +half \S*/stacks/shares.c:{line_of('shares.c', 'half')}\n"
        rf" +main \S*/stacks/shares.c:{line_of('shares.c', 'main')}\n",
        pprof("-traces", "-lines", "cpu.pb.gz"),
    )
    top = pprof("-top", "-cum", "cpu.pb.gz")
    assert top.startswith("File: shares\n") and "Type: cpu\n" in top
    assert float(re.search(r"([\d.]+)% +third$", top, re.M)[1]) == pytest.approx(30, abs=2)
    assert re.search(r" thread: Total .*\n.*%\): shares\n", pprof("-tags", "cpu.pb.gz"))


def test_the_flame_graph_zooms_searches_and_keeps_names_as_text():
    # The guests of make test-vm read this file, and have no Selenium.
    from selenium.webdriver import ActionChains
    from selenium.webdriver.common.by import By
    from support.browser import chromium

    hostile = "<u><!--<script"
    profile_shares(Path(shutil.copy(fixture("shares.c"), hostile)).resolve(), "flame.html")
    assert not re.search(r"https?:|\bsrc=|\bhref=", Path("flame.html").read_text())
    with chromium() as browser:
        browser.get(Path("flame.html").resolve().as_uri())

        def find(selector):
            return browser.find_element(By.CSS_SELECTOR, selector)

        def frames(name):
            return browser.find_elements(By.XPATH, f"//main/div[text()='{name}']")

        def width(name):
            return sum(frame.rect["width"] for frame in frames(name)) / find("main").rect["width"]

        assert width("half") == pytest.approx(0.5, abs=0.03)
        assert frames(hostile) and not browser.find_elements(By.TAG_NAME, "u")

        ActionChains(browser).move_to_element(frames("third")[0]).perform()
        assert re.match(r"third \(.*\): (2[789]|3[012])\.\d\d%", find("#details").text)
        frames("third")[0].click()
        assert (width("third"), width("half")) == pytest.approx((1, 0), abs=0.01)
        find("#reset").click()
        assert width("half") == pytest.approx(0.5, abs=0.03)

        find("#search").send_keys("^(third|fifth)$")
        assert float(find("#matched").text.split("%")[0]) == pytest.approx(50, abs=3)
        marked = browser.find_elements(By.CLASS_NAME, "match")
        assert [frame.text for frame in marked] == ["fifth", "third"]
        assert not browser.get_log("browser")


def test_the_top_ten_functions_agree_with_perf(spawn, start):
    lua = start(debian.lua(), "-e", LUA_WORK % 5)
    profiling = Profiling(spawn, lua.pid, "-F", 4001, "--no-inline", "--kernel")
    perf = start_perf(spawn, lua.pid, "-F", 4999)
    lua.finish()
    perf.send_signal(signal.SIGINT)
    perf.wait()
    ours = profiling.stacks().innermost()

    report = run("perf", "report", "-i", "perf.data", "--stdio", "-q", "--sort", "dso,symbol")
    theirs = re.findall(r"^ *([\d.]+)% +lua +\[\.\] (\w+)", report, re.M)[:10]
    assert len(theirs) == 10
    for share, name in theirs:
        assert 100 * ours[name] / ours.total() == pytest.approx(float(share), abs=2), name
        assert ours[name]


class BccSymbol(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("demangled", ctypes.c_char_p),
        ("module", ctypes.c_char_p),
        ("offset", ctypes.c_uint64),
    ]


def names_by_bcc(pid, addresses):
    bcc = ctypes.CDLL("libbcc.so.0")
    bcc.bcc_symcache_new.restype = ctypes.c_void_p
    cache = ctypes.c_void_p(bcc.bcc_symcache_new(pid, None))
    for address in addresses:
        symbol = BccSymbol()
        bcc.bcc_symcache_resolve_no_demangle(cache, ctypes.c_uint64(address), ctypes.byref(symbol))
        yield symbol.name and symbol.name.decode()
    bcc.bcc_free_symcache(cache, pid)


def test_symbols_agree_with_bcc(spawn, start):
    program = debian.lua()
    lua = start(program, "-e", LUA_WORK % 1 + 'print("done") io.flush() io.read()')
    profiling = Profiling(spawn, lua.pid, "-F", 2999, "--no-inline", output="lua.pb.gz")
    assert lua.ask("") == "done"
    profiling.stop()

    maps = [line.split() for line in Path(f"/proc/{lua.pid}/maps").read_text().splitlines()]
    span, _, offset, *_ = next(
        row for row in maps if "x" in row[1] and row[-1] == str(program.resolve())
    )
    bias = int(span.split("-")[0], 16) - int(offset, 16)
    rows = re.findall(r"^ *\d+: (0x\w+) M=1 (\w+) ", pprof("-raw", "lua.pb.gz"), re.M)
    theirs = names_by_bcc(lua.pid, [bias + int(address, 16) for address, _ in rows])
    assert len(rows) > 200
    assert [name for _, name in rows] == [name and name.split(".")[0] for name in theirs]
