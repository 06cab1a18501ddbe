"""Programs of many sizes and languages, as commands and the options that select all their code."""

import os
import random
import shutil
from dataclasses import dataclass

from support import debian
from support.programs import build

MAIN = """#include <stdio.h>
int main(int count, char **arguments)
{
    unsigned x = 1;
%s
    return count > 1 && (puts("ready"), fflush(stdout), getchar());
}
"""


@dataclass
class Subject:
    command: list
    options: tuple = ()
    debug_options: tuple = ()  # those of the options that find its debug information
    waiting: tuple = ()  # a command that prints "ready", and waits for input
    entry: str = "main"  # a function that runs once


def tiny():
    return Subject([build("spawned.c")], waiting=[build("server.c")])


def cpython():
    """Debian's debug build of CPython, on some JSON and regular expressions."""
    work = "import json, re; [json.loads(json.dumps({'k': re.sub('a+', 'b', 'caat' * i)})) "
    command = ["python3.11-dbg", "-c", work + "for i in range(2000)]"]
    return Subject(command, waiting=["python3.11-dbg", "-uc", "print('ready'); input()"])


def cpp():
    """HotSpot, compiling and running a Java source file."""
    tree = debian.unpacked("openjdk-17-jre-headless", "openjdk-17-jdk-headless", "openjdk-17-dbg")
    source = tree / "Hello.java"
    source.write_text(
        "class Hello { public static void main(String[] a) throws Exception {"
        ' if (a.length > 0) { System.out.println("ready"); System.in.read(); } } }\n'
    )
    java = tree / "usr/lib/jvm/java-17-openjdk-amd64/bin/java"
    debug = ("--debug-dir", tree / "usr/lib/debug")
    options = ("--module", "libjvm.so", *debug)
    return Subject([java, source], options, debug, [java, source, "wait"], "JNI_CreateJavaVM")


def rust():
    """cbindgen, reading its own largest source file."""
    program, crate = debian.cargo_program("cbindgen")
    command = [program, crate / "src/bindgen/parser.rs"]
    return Subject(command, ("--include", "*"), entry="cbindgen::main")


def go():
    """The Go compiler, compiling a package of the standard library."""
    folder = debian.CACHE / "go-compiler"
    with debian.once(folder) as needed:
        if needed:
            debian.run(["go", "build", "-o", "compile", "cmd/compile"], folder)
            root = debian.run(["go", "env", "GOROOT"], folder).strip()
            shutil.copy(f"{root}/src/unicode/tables.go", folder)
            for name in ("casetables", "digit", "graphic", "letter"):
                shutil.copy(f"{root}/src/unicode/{name}.go", folder)
    files = sorted(folder.glob("*.go"))
    command = [folder / "compile", "-p", "unicode", "-o", "out.a", *files]
    return Subject(command, ("--include", "*"), entry="main.main")


def function_text(name, chance):
    """About twenty blocks."""
    lines = [f"unsigned {name}(unsigned x)", "{"]
    for _ in range(6):
        lines += [
            f"    if (x & {1 << chance.randrange(16)})",
            f"        x = x * {chance.randrange(3, 999)} + 1;",
            "    else",
            f"        x += {chance.randrange(1, 999)};",
        ]
    return "\n".join([*lines, "    return x;", "}", ""])


def generated(blocks):
    """C in files of 200 functions, of which `main` calls every tenth."""
    folder = debian.CACHE / f"generated-{blocks}"
    with debian.once(folder) as needed:
        if needed:
            chance = random.Random(blocks)
            names = [f"step{number}" for number in range(blocks // 20)]
            for first in range(0, len(names), 200):
                text = "".join(function_text(name, chance) for name in names[first : first + 200])
                (folder / f"part{first}.c").write_text(text)
            calls = "".join(f"    unsigned {n}(unsigned);\n    x = {n}(x);\n" for n in names[::10])
            (folder / "main.c").write_text(MAIN % calls)
            objects = [f"{path.stem}.o" for path in folder.glob("*.c")]
            debian.run(["make", f"-j{os.cpu_count()}", "CFLAGS=-g", *objects], folder)
            debian.run(["gcc", "-o", "program", *objects], folder)
    return Subject([folder / "program"], waiting=[folder / "program", "wait"])


SUBJECTS = {
    "tiny": tiny,
    "rust": rust,
    "cpython": cpython,
    "go": go,
    "cpp": cpp,
    "100k": lambda: generated(100_000),
    "1000k": lambda: generated(1_000_000),
}
