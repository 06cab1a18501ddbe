"""Builds the fixtures under tests/fixtures/managed for .NET and Mono, and reads what they state."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.commands import covtrace, wait_until
from support.containers import make_image
from support.counts import read_file
from support.programs import BUILD, FIXTURES

SOURCES = FIXTURES / "managed"
DOTNET_ROOT = (BUILD / "dotnet" / "lib" / "dotnet").resolve()
DOTNET = DOTNET_ROOT / "dotnet"
COMPILER_MODULES = ["--module", "csc.dll", "--module", "Microsoft.CodeAnalysis*"]

needs_dotnet = pytest.mark.skipif(not DOTNET.exists(), reason="needs .NET: run make runtimes")
needs_mono = pytest.mark.skipif(not shutil.which("mcs"), reason="needs Mono: run make runtimes")

CONFIGURATIONS = {
    "debug": ["-debug:portable", "-optimize-"],
    "release": ["-debug:portable", "-optimize+"],
    "embedded": ["-debug:embedded", "-optimize+"],
    "bare": ["-optimize+"],
}


def compiler():
    return max(DOTNET_ROOT.glob("sdk/*/Roslyn/bincore/csc.dll"))


def csc_command(source, output, *flags, framework="Microsoft.NETCore.App"):
    packs = sorted({"Microsoft.NETCore.App", framework})
    references = [
        f"-r:{path}"
        for pack in packs
        for path in DOTNET_ROOT.glob(f"packs/{pack}.Ref/*/ref/*/*.dll")
    ]
    common = ["-nologo", "-noconfig", "-deterministic", "-unsafe", "-warn:0"]
    return [DOTNET, compiler(), *common, *flags, *references, f"-out:{output}", source]


def is_reading_input(pid):
    """Whether one of its threads waits in read() on the pipe that is its standard input."""
    process = Path(f"/proc/{pid}")
    for thread in (process / "task").iterdir():
        with contextlib.suppress(OSError, ValueError):
            number, descriptor = (thread / "syscall").read_text().split()[:2]
            if number == "0" and (process / f"fd/{int(descriptor, 16)}").samefile(process / "fd/0"):
                return True
    return False


def start_compiler(spawn, command):
    """Returns the compiler once it waits for a source on its standard input."""
    process = spawn(*command, stdin=subprocess.PIPE, text=True)
    wait_until(lambda: is_reading_input(process.pid), "the compiler to want its source")
    return process


def once(source, variant, name, make):
    """Calls make(output) unless it has been, by this process or another, for this source."""
    key = hashlib.sha256(f"{source} {variant}".encode() + source.read_bytes()).hexdigest()[:12]
    folder = BUILD / "fixtures" / key
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "built", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        if not os.fstat(stamp.fileno()).st_size:
            make(folder / name)
            stamp.write("yes")
    return folder / name


def write_runtime_settings(program, framework="Microsoft.NETCore.App"):
    options = {
        "framework": {"name": framework, "version": "8.0.0"},
        "rollForward": "LatestMajor",
        "configProperties": {"System.Globalization.Invariant": True},
    }
    program.with_suffix(".runtimeconfig.json").write_text(json.dumps({"runtimeOptions": options}))


def build_dotnet(name, configuration="release"):
    """The assembly made from NAME.cs. The compiler is called directly, which is the quickest."""
    source = SOURCES / f"{name}.cs"
    text = source.read_text()
    framework = f"Microsoft.{'AspNetCore' if 'AspNetCore' in text else 'NETCore'}.App"
    flags = [*CONFIGURATIONS[configuration], f"-target:{'exe' if ' Main(' in text else 'library'}"]

    def make(output):
        subprocess.run(csc_command(source, output, *flags, framework=framework), check=True)
        write_runtime_settings(output, framework)

    return once(source, configuration, f"{name}.dll", make)


def build_emitted():
    def make(output):
        subprocess.run([DOTNET, build_dotnet("Emitter", "bare"), output], check=True)
        write_runtime_settings(output)

    return once(SOURCES / "Emitter.cs", "emitted", "Emitted.dll", make)


def build_mono(name):
    source = SOURCES / f"{name}.cs"

    def make(output):
        subprocess.run(["mcs", "-debug", f"-out:{output}", source], check=True)

    return once(source, "mcs", f"{name}.exe", make)


def copy_here(assembly):
    """Copies an assembly with its symbols and settings into the current folder."""
    for path in assembly.parent.glob(f"{assembly.stem}.*"):
        shutil.copy(path, ".")
    return Path(assembly.name).resolve()


def make_self_contained_image(folder, assembly):
    """A root file system whose /app/server is an application host, with .NET beside it."""
    (host,) = DOTNET_ROOT.glob("packs/*.Host.*/*/runtimes/*/native/apphost")
    (framework,) = DOTNET_ROOT.glob("shared/Microsoft.NETCore.App/*")
    make_image(folder, host)
    application = Path(folder, "app")
    # The SDK writes the assembly's name over this hash.
    blank = hashlib.sha256(b"foobar").hexdigest().encode()
    named = host.read_bytes().replace(blank, assembly.name.encode().ljust(len(blank), b"\0"), 1)
    (application / "server").write_bytes(named)
    for path in [
        *framework.glob("*.so"),
        *framework.glob("*.dll"),
        *DOTNET_ROOT.glob("host/fxr/*/*.so"),
        *assembly.parent.glob(f"{assembly.stem}.[dp]*"),
    ]:
        shutil.copy(path, application)
    for name in ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(f"/lib/x86_64-linux-gnu/{name}", application.parent / "lib/x86_64-linux-gnu")
    settings = {"configProperties": {"System.Globalization.Invariant": True}}
    (application / f"{assembly.stem}.runtimeconfig.json").write_text(
        json.dumps({"runtimeOptions": settings})
    )
    for name in ("proc", "tmp"):
        Path(folder, name).mkdir()


def function_states(source, recording="covtrace.db"):
    """{title: "hit", "not_hit" or "unobserved"}"""
    return {each["title"]: each["state"] for each in read_file(source, recording)["functions"]}


def stated_counts(name):
    """{line: (count, edges)} from comments such as `// 3 edges 1 2`. Unobserved is None."""
    stated = {}
    for number, text in enumerate((SOURCES / name).read_text().splitlines(), 1):
        if match := re.search(r"\S // (\d+|unobserved)(?: edges ([\d ]+))?$", text):
            count = int(match[1]) if match[1].isdigit() else None
            stated[number] = (count, [int(edge) for edge in (match[2] or "").split()])
    return stated


def reported_counts(name, recording="covtrace.db"):
    """The same from the lcov report, and the calls of each function by its name."""
    lines, edges, calls, is_wanted = {}, {}, {}, False
    for row in covtrace("report", recording, "--format", "lcov").stdout.splitlines():
        kind, _, rest = row.partition(":")
        fields = rest.split(",")
        if kind == "SF":
            is_wanted = rest.endswith(f"/{name}")
        elif is_wanted and kind == "DA":
            lines[int(fields[0])] = int(fields[1])
        elif is_wanted and kind == "BRDA":
            edges.setdefault(int(fields[0]), []).append(int(fields[3].replace("-", "0")))
        elif is_wanted and kind == "FNDA":
            calls[fields[1]] = int(fields[0])
    return {number: (count, edges.get(number, [])) for number, count in lines.items()}, calls


def check_counts(name, times=1, as_flags=False):
    """Each commented line ran as stated, `times` over. Returns the calls."""

    def scale(count):
        return count and (1 if as_flags else count * times)

    expected = {
        number: (scale(count), [*map(scale, edges)])
        for number, (count, edges) in stated_counts(name).items()
    }
    reported, calls = reported_counts(name)
    assert {number: reported.get(number, (None, [])) for number in expected} == expected
    return calls
