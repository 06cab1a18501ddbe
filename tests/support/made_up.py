"""Writes recordings from a description, by docs/format.md alone: no root, and any content."""

import hashlib
import os
import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

SCHEMA = """
PRAGMA application_id = 0x63767472; PRAGMA user_version = 1; PRAGMA synchronous = OFF;
CREATE TABLE recording(began, ended, finished, by_name);
CREATE TABLE modules(id INTEGER PRIMARY KEY, path, identity, origin, level, layout);
CREATE TABLE results(module INTEGER PRIMARY KEY, hits, reasons, stacks, edges, counts);
CREATE TABLE processes(host, name, pid, count, began, ended, watched, from_start);
CREATE TABLE gaps(host, cause, began, ended);
CREATE TABLE notes(text);
CREATE TABLE spans(id INTEGER PRIMARY KEY, name);
CREATE TABLE span_groups(id INTEGER PRIMARY KEY, runs);
"""
KERNEL_REFUSED = 4
STATES = {".": 0, "H": 1, "?": KERNEL_REFUSED}
AT_LEAST = 1 << 63
POINT_SIZE = 4
BEGAN, ENDED = 1_700_000_000 * 10**9, 1_700_000_090 * 10**9


@dataclass
class Function:
    """`states` has a character for each line from `line` on: H, . (not hit), ? or a space.

    `branches` maps a line to a word of such characters for each of its branches. With `calls`, the
    recording has counts: `counts` has one for each line with code, and one for each edge by line.
    """

    name: str
    line: int
    states: str
    stack: tuple = ()  # of (function, path, line)
    branches: dict = field(default_factory=dict)
    calls: int | None = None
    counts: tuple = ()
    edge_counts: tuple = ()


def encode(*values):
    data = bytearray()
    for value in values:
        if isinstance(value, str | bytes | Path):
            data += encode(len(os.fsencode(value))) + os.fsencode(value)
            continue
        while value >= 0x80:
            data.append(value & 0x7F | 0x80)
            value >>= 7
        data.append(value)
    return bytes(data)


def blob(plain):
    return encode(len(plain)) + zlib.compress(plain)


def change(old, new):
    return 2 * (new - old) if new >= old else 2 * (old - new) - 1


def checksum(path):
    return hashlib.md5(Path(path).read_bytes()).digest() if os.path.isfile(path) else b""


def list_edges(methods, points):
    """Path N of a branch leads N points beyond the next one."""
    return [
        (point, branch, path, state)
        for point, (_, scope, line, _) in enumerate(points)
        for branch, word in enumerate(methods[scope][1].branches.get(line, "").split())
        for path, state in enumerate(word)
    ]


def counts(functions):
    lists = [
        [count for function in functions for count in function.counts],
        [count for function in functions for count in function.edge_counts],
        [function.calls for function in functions if function.calls is not None],
    ]
    rotated = [[count % AT_LEAST * 2 + count // AT_LEAST for count in each] for each in lists]
    return blob(b"".join(encode(len(each), *each) for each in rotated))


def layout(paths, methods, points):
    values = [len(paths), *(value for path in paths for value in (path, checksum(path)))]
    values.append(len(methods))
    for file, function in methods:
        values += [function.name, "", file + 1, function.line]
    values += [len(methods), *(value for index in range(len(methods)) for value in (index, 0))]
    values.append(len(points))
    last_scope = last_line = 0
    for file, scope, line, _ in points:
        values += [
            POINT_SIZE << 3 | 3,
            change(last_scope, scope),
            file + 1,
            change(last_line, line),
        ]
        last_scope, last_line = scope, line
    edges = list_edges(methods, points)
    values.append(len(edges))
    last_point = last_address = 0
    for point, branch, path, _ in edges:
        values.append(path == 0)
        if path == 0:
            address = point * POINT_SIZE + branch
            values += [change(last_point, point), change(last_address, address)]
            last_point, last_address = point, address
        values.append(change(last_address, (point + 1 + path) * POINT_SIZE))
    return blob(encode(*values))


def results(methods, points):
    bits = "".join("1" if point[3] == "H" else "0" for point in reversed(points))
    hits = int(bits or "0", 2).to_bytes((len(points) + 7) // 8, "little")
    reasons, last = [], 0
    for index, point in enumerate(points):
        if point[3] == "?":
            reasons += [index - last, KERNEL_REFUSED]
            last = index
    stacks = [
        encode(index, 0, len(function.stack), *sum(function.stack, ()))
        for index, (_, function) in enumerate(methods)
        if function.stack
    ]
    return (
        blob(hits),
        blob(encode(*reasons)),
        blob(encode(len(stacks)) + b"".join(stacks)),
        blob(bytes(STATES[edge[3]] for edge in list_edges(methods, points))),
        counts([function for _, function in methods]),
    )


def runs(paths, points, tests):
    values = [len(points)]
    for file, _, line, _ in points:
        ran = [line in lines.get(paths[file], ()) for lines in tests.values()]
        values += [0, 1, sum(bit << index for index, bit in enumerate(ran))]
    return blob(encode(*values))


def record(output, files, build="x", has_lines=True, tests=None, from_start=True, finished=True):
    """`files` maps paths to Functions, and `tests` up to 64 names to {path: line numbers}."""
    paths = list(files)
    methods = [(file, function) for file, path in enumerate(paths) for function in files[path]]
    points = [
        (file, scope, function.line + offset, state)
        for scope, (file, function) in enumerate(methods)
        for offset, state in enumerate(function.states)
        if state != " "
    ]
    rows = [
        ("recording", BEGAN, ENDED, finished, False),
        ("modules", 0, f"/bin/{build}", build, build, has_lines, layout(paths, methods, points)),
        ("results", 0, *results(methods, points)),
        ("processes", "host", build, 7, 1, BEGAN, ENDED, ENDED - BEGAN, from_start),
    ]
    if tests:
        rows += [("spans", *span) for span in enumerate(tests)]
        rows.append(("span_groups", 0, runs(paths, points, tests)))
    Path(output).unlink(missing_ok=True)
    with closing(sqlite3.connect(output)) as database, database:
        database.executescript(SCHEMA)
        for table, *values in rows:
            database.execute(f"INSERT INTO {table} VALUES({','.join('?' * len(values))})", values)


def alter(path, statements):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statements)


def source(path, text=None):
    """Writes a source file, of 30 numbered statements by default, and returns its whole path."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text or "".join(f"step({n});\n" for n in range(1, 31))))
    return path


def shop(output="covtrace.db", **options):
    """A small project with every state, two tests and a stack. Returns its two files."""
    cart, tax = source("shop/src/cart.c"), source("shop/lib/tax.c")
    stack = (("add", cart, 1), ("serve", cart, 21), ("start", "", 0))
    files = {
        cart: [
            Function("add", 1, "HH .H", stack),
            Function("empty", 10, "..."),
            Function("serve", 20, "HH?H"),
        ],
        tax: [Function("rate", 1, "....."), Function("spin", 10, "?.")],
    }
    tests = {"adds": {cart: [1, 2, 5, 20, 21]}, "idles": {cart: [20, 23]}}
    record(output, files, **{"tests": tests, **options})
    return cart, tax


def busy_shop(output="covtrace.db", **options):
    """A file with branches in every state, and exact and inexact counts."""
    functions = [
        Function(
            "add",
            1,
            "HH.H",
            branches={2: "H. HH", 3: ".."},
            calls=1200,
            counts=(1200, 34_567_890, 0, 1200),
            edge_counts=(34_567_890, 0, 34_566_690, 1200, 0, 0),
        ),
        Function(
            "serve",
            10,
            "HH?H",
            branches={11: "H?.H", 12: ".."},
            calls=AT_LEAST + 7,
            counts=(AT_LEAST + 7, 9, 0, 1),
            edge_counts=(5, 0, 0, AT_LEAST + 4, 0, 0),
        ),
    ]
    record(output, {source("shop/cart.c"): functions}, **options)
