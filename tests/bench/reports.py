"""Times reports, merging and spans on real recordings, beside lcov. Arguments choose parts."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from support import debian, trixie
from support.commands import covtrace
from support.consumers import report, report_json
from support.programs import BUILD, COVTRACE
from support.servers import Redis
from support.targets import Attachment, spawning

ROUNDS = 5
RECORDINGS = 100
SPANS = 10_000
TEST_SETS = ["main", "cte", "orm", "fp"]
COMMANDS = """SET k{0} v|GET k{0}|INCR n{0}|LPUSH l{0} a|LRANGE l{0} 0 -1|SADD s{0} a|SMEMBERS s{0}
HSET h{0} f v|HGETALL h{0}|ZADD z{0} 1 a|ZRANGE z{0} 0 -1|EXPIRE k{0} 99|TTL k{0}|APPEND k{0} w
PFADD p{0} a|PFCOUNT p{0}|XADD x{0} * f v|XRANGE x{0} - +|SETBIT b{0} 9 1|DEL k{0}"""


def measure(*command, rounds=ROUNDS):
    """The median seconds of a command, and its peak megabytes."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%M", "-o", "peak", *command]
        subprocess.run([*map(str, timed)], check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return median(seconds), int(Path("peak").read_text()) / 1024


def compare(what, ours, peers):
    seconds, megabytes = measure(COVTRACE, *ours)
    print(f"{what}\n  covtrace      {seconds:7.3f} s {megabytes:5.0f} MB")
    for name, command in peers.items():
        theirs, megabytes = measure(*command, rounds=1)
        print(
            f"  {name:13} {theirs:7.3f} s {megabytes:5.0f} MB, {theirs / seconds:.1f} times as long"
        )


def record_sqlite(test_set, *options):
    path = f"{test_set}.db"
    covtrace("-o", path, *options, "--", debian.speedtest1(), "--size", 2, "--testset", test_set)
    assert report_json(path)["totals"]["lines"]["hit"] > 1000
    report(path, "--format", "lcov", "-o", f"{test_set}.info")
    return path


def html():
    for options in ([], ["--branches", "--counts"]):
        arguments = ["main.info", "-o", "site", *["--branch-coverage"] * bool(options)]
        peers = {
            "genhtml 1.16": ["genhtml", *arguments],
            "genhtml 2": [*trixie.genhtml(), *arguments],
        }
        ours = ["report", record_sqlite("main", *options), "--format", "html"]
        compare(" ".join(["HTML for SQLite", *options]), ours, peers)
        print(f"  the page has {os.path.getsize('covtrace.html') / 1e6:.1f} MB")


def merge():
    merge_with()
    merge_with("--branches", "--counts")


def merge_with(*options):
    for test_set in TEST_SETS:
        record_sqlite(test_set, *options)
    recordings, additions = [], ["--rc", f"lcov_branch_coverage={int(bool(options))}"]
    for number in range(RECORDINGS):
        test_set = TEST_SETS[number % len(TEST_SETS)]
        recordings.append(shutil.copy(f"{test_set}.db", f"{number}.db"))
        additions += ["-a", shutil.copy(f"{test_set}.info", f"{number}.info")]
    peers = {"lcov 1.16 -a": ["lcov", *additions, "-o", "all.info"]}
    what = " ".join([f"merging {RECORDINGS} recordings of SQLite", *options])
    compare(what, ["merge", "-o", "all.db", *recordings], peers)
    hit = report_json("all.db")["totals"]["lines"]["hit"]
    assert hit == len(re.findall(r"^DA:\d+,[1-9]", Path("all.info").read_text(), re.M))
    _, megabytes = measure(COVTRACE, "merge", "-o", "few.db", *recordings[:10])
    print(f"  merging 10 peaks at {megabytes:.0f} MB")


def store():
    command = [BUILD / "tests" / "bench" / "store", record_sqlite("main")]
    figures = defaultdict(list)
    for arguments in [[]] * ROUNDS + [["spans"]]:
        for row in subprocess.check_output([*command, *arguments], text=True).splitlines():
            figures[row.split()[0]].append(float(row.split()[1]))
    print(f"the store: {figures.pop('points')[0]:.0f} points in {os.path.getsize('main.db')} bytes")
    for name, values in figures.items():
        print(f"  {name:15} {median(values):7.3f} ms")


def spans():
    commands = COMMANDS.replace("\n", "|").split("|")
    with spawning() as spawn:
        redis = Redis(spawn)
        attachment = Attachment(spawn, redis.pid)
        for number in range(SPANS):
            command = commands[number % len(commands)].format(number // len(commands) % 7)
            covtrace("ctl", "-p", redis.pid, "mark", f"{command.split()[0]} {number}")
            redis.send(command)
        attachment.stop()
    (file,) = report_json("--include", "t_hash.c")["files"]
    place = next(
        f"t_hash.c:{f['last_line']}" for f in file["functions"] if f["name"] == "hsetCommand"
    )
    assert len(report("--who", place).splitlines()) == SPANS // len(commands)
    print(f"{SPANS} spans on Redis: {os.path.getsize('covtrace.db') / 1e6:.1f} MB")
    for question in (["--who", place], ["--test", "SET 0"], ["--format", "html"]):
        seconds, megabytes = measure(COVTRACE, "report", *question)
        print(f"  {' '.join(question):22} {seconds:7.3f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (store, html, merge, spans)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            parts[name]()
