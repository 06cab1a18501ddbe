"""Builds the fixtures under tests/fixtures, once for each set of flags."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BUILD = Path(os.environ.get("COVTRACE_BUILD", ROOT / "build"))
COVTRACE = BUILD / "covtrace"

TOOLCHAINS = [f"{cc} {level}" for cc in ("gcc", "clang") for level in ("-O0", "-O2", "-O3 -flto")]


def compile_command(source, toolchain, output):
    compiler, *flags = toolchain.split()
    if source.suffix == ".go":
        return ["go", "build", *flags, "-o", output, source]
    if source.suffix == ".rs":
        return ["rustc", "--edition=2021", "-g", *flags, "-o", output, source]
    if source.suffix == ".cpp":
        compiler = {"gcc": "g++", "clang": "clang++"}[compiler]
    if compiler.startswith("clang") and "-flto" in flags:
        flags.insert(0, "-fuse-ld=lld")
    return [compiler, "-g", "-D_GNU_SOURCE", "-pthread", "-o", output, source, *flags]


def own_copy(program):
    """
    Probes on a file reach every process that starts from it, and outlast covtrace for a moment. So
    each test runs a copy of its own, in the folder that conftest.py names.
    """
    if not (folder := os.environ.get("TEST_PROGRAMS")):
        return program
    copy = Path(folder, program.parent.name, program.name)
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(program, copy)
    return copy


def build(name, toolchain="gcc -O2"):
    """Returns the program made from fixtures/NAME by `toolchain`, a compiler and its flags."""
    source = FIXTURES / name
    inputs = [source, *sorted({*source.parent.glob("*.h"), *FIXTURES.glob("*.h")})]
    key = hashlib.sha256(f"{source} {toolchain}".encode())
    for path in inputs:
        key.update(path.read_bytes())
    output = BUILD / "fixtures" / key.hexdigest()[:12] / source.stem
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{output.parent}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            environment = {**os.environ, "GOCACHE": str(BUILD / "fixtures" / "go-cache")}
            subprocess.run(compile_command(source, toolchain, output), check=True, env=environment)
    return own_copy(output)


def build_with_library(source, static=False):
    """Builds a client of libcovtrace, with the flags that pkg-config gives a user."""
    environment = {**os.environ, "PKG_CONFIG_PATH": str(BUILD / "lib" / "pkgconfig")}
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "covtrace"]
    flags = subprocess.check_output(query, env=environment, text=True)
    flags = flags.replace("-lcovtrace", "-l:libcovtrace.a") if static else flags
    flags += f" {os.environ.get('TEST_CLIENT_FLAGS', '')}"
    output = Path(source.stem).resolve()
    toolchain = f"gcc -O2 -Wall -Wextra -Werror -Wl,-rpath,{BUILD / 'lib'} {flags}"
    subprocess.run(compile_command(source, toolchain, output), check=True)
    return output
