"""Makes the first inputs of a fuzz target. Usage: seeds.py TARGET FOLDER."""

import functools
import json
import shutil
import sqlite3
import struct
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

from support import excessive, made_up, managed
from support.programs import FIXTURES, ROOT

SEPARATOR = b"\n~~~\n"
SUBJECT = Path(__file__).resolve().with_name("subject.c")
SMALL = "-g -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16"


def made_up_files():
    made_up.shop("shop.db")
    made_up.busy_shop("busy.db", tests={"one": {}, "two": {made_up.source("shop/cart.c"): [1]}})
    return ["shop.db", "busy.db"]


def database():
    for path in made_up_files():
        made_up.alter(path, "PRAGMA page_size = 512; VACUUM")
        yield Path(path).read_bytes()


def unpacked(path):
    columns = "layout, hits, reasons, stacks, edges, counts, runs"
    with closing(sqlite3.connect(path)) as opened:
        blobs = opened.execute(f"SELECT {columns} FROM modules, results, span_groups").fetchone()
    for blob in blobs:
        start = next(index for index, byte in enumerate(blob) if byte < 0x80) + 1
        yield zlib.decompress(blob[start:])


def recording():
    plain, busy = ([*unpacked(path)] for path in made_up_files())
    for one, other in ((plain, plain), (busy, busy), (busy, plain)):
        for flags in range(4):
            yield SEPARATOR.join([b"\1", *one, bytes([flags]), *other])


def patch():
    hunks = "@@ -2,3 +2,3 @@ f\n a\n-b\n+c\n d\n@@ -9,0 +10 @@\n+e\n\\ No newline at end of file\n"
    yield f"diff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n{hunks}".encode()
    yield f'\ufeff--- old/a.c\t2020\r\n+++ "new/\\303\\t.h"\r\n{hunks}'.encode()
    yield b"--- a/x.h\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-b\n"


def perf_map():
    yield SEPARATOR.join(
        [b"1000 20 f\n0x1010 40 LazyCompile:*g a.js:1\n10", b"30 8 h\n", b"0 1 i\n"]
    )


def compiled(compiler, path):
    subprocess.run([*compiler.split(), *SMALL.split(), "-o", "subject", path], check=True)
    return Path("subject").read_bytes()


def plan():
    for compiler in (
        "gcc -O0",
        "gcc -O2 -fstack-protector-all",
        "gcc -O2 -gdwarf-4 -fno-asynchronous-unwind-tables",
        "gcc -O2 -s",
        "gcc -O2 -gz",
        "clang -O2",
    ):
        yield compiled(compiler, SUBJECT)
    yield compiled("g++ -O2 -g1", FIXTURES / "throws.cpp")
    yield compiled("gcc -O2 -g1 -D_GNU_SOURCE", FIXTURES / "programs/jumps.c")
    Path("go.s").write_text(excessive.MAIN + excessive.go_table(functions=2, name_length=4))
    yield compiled("gcc", "go.s")


unwind = stub = plan


def assembly():
    assert managed.DOTNET.exists() and shutil.which("mcs"), "needs .NET and Mono: run make runtimes"
    for name, configuration in (("Features", "release"), ("Counted", "debug")):
        path = managed.build_dotnet(name, configuration)
        yield path.read_bytes() + SEPARATOR + path.with_suffix(".pdb").read_bytes()
    yield managed.build_dotnet("Plugin", "embedded").read_bytes()
    path = managed.build_mono("Counted")
    yield path.read_bytes() + SEPARATOR + Path(f"{path}.mdb").read_bytes()
    yield min(managed.DOTNET_ROOT.glob("shared/*/*/System.Net.WebProxy.dll")).read_bytes()


def nettrace():
    def event(kind, payload):
        return bytes([0x81, kind, 0, len(payload)]) + payload

    def wide(text):
        return f"{text}\0".encode("utf-16-le")

    provider = b"\1\0\0\0" + wide("Microsoft-Windows-DotNETRuntime") + struct.pack("<I", 143)
    method = struct.pack("<16xQI8x", 0x1000, 32) + wide("Cart`1[Int32]") + wide("Größe😀")
    stream = b"Nettrace\x14\0\0\0!FastSerialization.1"
    for name, events in ((b"MetadataBlock", event(0, provider)), (b"EventBlock", event(1, method))):
        block = struct.pack("<HH", 4, 1) + events
        stream += b"\5" + bytes(10) + struct.pack(f"<I{len(name)}sxI", len(name), name, len(block))
        stream += bytes(-len(stream) % 4) + block + b"\6"
    yield stream
    yield stream[:70] + SEPARATOR + stream[70:]


def remote():
    header = struct.pack("<8sQQIIII", b"covstub1", 0, 1, 256, 1, 52, 1)
    place = struct.pack("<IIHH", 80, 72, 8, 1)
    patch = struct.pack("<IBB5s5s", 72, 5, 0, b"older", b"newer")
    frame = struct.pack("<16xQQQQ144x", 0, 81, 0, 0x002B000000000033)
    yield header + place + patch + b"....newer..." + frame
    yield struct.pack("<" + "HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 32, 6, 0, 0, 0, 0x16, 0, 0, 0)

    module = struct.pack("<4s12xH14xQ16xH6xI12xQ16xQ8x", b"\x7fELF", 3, 64, 1, 2, 120, 48)
    module += struct.pack("<6Q", 0x6FFFFEF5, 168, 6, 168, 5, 216)
    gnu_hash = functools.reduce(lambda so_far, byte: so_far * 33 + byte, b"syscall", 5381)
    module += struct.pack("<6I", 1, 1, 0, 0, 1, gnu_hash % 2**32)
    yield module + struct.pack("<I2xHQQ", 0, 1, 4096, 0) + b"syscall\0"


def pod():
    uid = "0123abcd-0123-abcd-0123-0123456789ab"
    yield f"0::/kubepods/pod{uid}/{'5f' * 32}\n".encode()
    yield f"3 0 8:1 /pods/{uid}/containers/app/5f /dev/log rw\n".encode()
    wishes = {"record": "true", "workload": "a", "modules": "b, c", "level": "line", "profile": "9"}
    wishes = {f"covtrace/{name}": value for name, value in wishes.items()}
    yield json.dumps({"labels": {"covtrace/record": "true"}, "annotations": wishes}).encode()


def source():
    marked = "a // LCOV_EXCL_LINE\n// GCOVR_EXCL_BR_START\nb\n// LCOV_EXCL_START\n// LCOV_EXCL_STOP"
    for ending in ("\n", "\r\n", "\r"):
        yield f"\ufeff{marked}".replace("\n", ending).encode()


def protocol():
    for size in (*range(16, 64, 4), 1040, 1044, 1048, 1052, 1056):
        yield bytes(size)


def control():
    header = (ROOT / "user/control/control.h").read_text()
    version = int(header.split("define CONTROL_VERSION")[1].split()[0])
    requests = [struct.pack("<II1028s", version, verb, b"login") for verb in range(6)]
    yield from requests
    yield SEPARATOR.join(reversed(requests))


def requests():
    header = (ROOT / "maps/managed.h").read_text()
    version = int(header.split("define MANAGED_VERSION")[1].split()[0])
    opening = [
        struct.pack("<IIQ7s", 0, version, 0, b"secret"),
        struct.pack("<IIQ3s", 1, 0, 0, b"/a"),
    ]
    for text in (b"\0", b"a\0"):
        rest = [struct.pack("<IIQ", verb, 0, 0) + text for verb in range(2, 10)]
        yield SEPARATOR.join(opening + rest)
        yield from (SEPARATOR.join([*opening, request]) for request in rest)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        (folder / f"seed-{number}").write_bytes(seed)
