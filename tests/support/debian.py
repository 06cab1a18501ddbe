"""Real programs, fetched as Debian's source packages and built once under $COVTRACE_BUILD/debian.

Each function returns the path of a position-independent program built with debug information.
`flags` replaces -O2, and every set of flags gets a folder of its own.
"""

import fcntl
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.programs import BUILD

CACHE = BUILD / "debian"


def run(command, folder):
    """Runs quietly, and outside any make that started the tests."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    result = subprocess.run(
        [*map(str, command)], cwd=folder, env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
    return result.stdout


@contextmanager
def once(folder):
    """Yields whether `folder` is still to be made; if so it is empty, and nobody else makes it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        needed = not (folder / ".complete").exists()
        if needed:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        yield needed
        (folder / ".complete").touch()


def _source_line():
    """A deb-src line for the mirror and release that apt already uses."""
    fields = "$(ORIGIN)|$(LABEL)|$(REPO_URI) $(RELEASE) $(COMPONENT)"
    for line in run(["apt-get", "indextargets", "--format", fields], CACHE).splitlines():
        if match := re.fullmatch(r"Debian\|Debian\|(\S+ [a-z]+ main)", line):
            return f"deb-src {match[1]}\n"
    raise RuntimeError("apt knows no Debian mirror: run apt-get update")


def _apt_get():
    """An apt-get command whose lists are its own, so that the system's stay as they are."""
    state = CACHE / "apt"
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": state / "lists",
        "Dir::Cache": state / "cache",
    }
    command = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    with once(state) as needed:
        if needed:
            (state / "lists" / "partial").mkdir(parents=True)
            (state / "cache").mkdir()
            (state / "sources.list").write_text(_source_line())
            run([*command, "--error-on=any", "update"], state)
    return command


def source(package):
    """The unpacked and patched source of a Debian package."""
    folder = CACHE / f"{package}-source"
    with once(folder) as needed:
        if needed:
            run([*_apt_get(), "source", "--only-source", package], folder)
    return next(path for path in sorted(folder.iterdir()) if path.is_dir())


def _variant(name, flags):
    return CACHE / (name + re.sub(r"\W+", "-", flags))


def _compile(folder, program, flags, arguments):
    run(["gcc", "-g", "-fPIE", "-pie", *flags.split(), "-o", program, *arguments], folder)


def lua(flags="-O2"):
    """Lua 5.4's interpreter."""
    folder = _variant("lua", flags)
    with once(folder) as needed:
        if needed:
            tree = source("lua5.4") / "src"
            files = [path for path in sorted(tree.glob("*.c")) if path.name != "luac.c"]
            (folder / "lua5.4-deb-multiarch.h").write_text('#define DEB_HOST_MULTIARCH "none"\n')
            _compile(folder, "lua", flags, ["-DLUA_USE_LINUX", "-I.", *files, "-lm", "-ldl"])
    return folder / "lua"


def steady_lua(flags="-O2"):
    """Runs the same lines each time: Lua's own seeds and caches depend on addresses and clocks."""
    steady = "-Dluai_makeseed(L)=0 -Dl_randomizePivot()=0 -DSTRCACHE_N=1 -DSTRCACHE_M=1"
    return lua(f"{flags} {steady} -fno-PIE -no-pie")


def _sqlite_amalgamation():
    folder = CACHE / "sqlite3-amalgamation"
    with once(folder) as needed:
        if needed:
            tree = source("sqlite3")
            makefile = ["-f", tree / "main.mk", f"TOP={tree}", "BCC=gcc", "TCC=gcc", "NAWK=awk"]
            run(["make", *makefile, "sqlite3.c", "sqlite3.h"], folder)
    return folder


def speedtest1(flags="-O2"):
    """SQLite's benchmark, linked with the amalgamation."""
    folder = _variant("speedtest1", flags)
    with once(folder) as needed:
        if needed:
            library = _sqlite_amalgamation()
            files = [source("sqlite3") / "test" / "speedtest1.c", library / "sqlite3.c"]
            # Some versions test the precision of long double, and go another way under valgrind.
            if "hasHighPrecisionDouble" in files[1].read_text():
                flags += " -DLONGDOUBLE_TYPE=double"
            _compile(folder, "speedtest1", flags, ["-I", library, *files, "-lm", "-pthread"])
    return folder / "speedtest1"


def redis():
    """redis-server at -O2, with the C library's malloc; redis-cli and -benchmark lie beside it."""
    folder = CACHE / "redis"
    with once(folder) as needed:
        if needed:
            shutil.copytree(source("redis"), folder, symlinks=True, dirs_exist_ok=True)
            settings = ["MALLOC=libc", "OPTIMIZATION=-O2", "CFLAGS=-g -fPIE", "LDFLAGS=-pie"]
            programs = ["redis-server", "redis-cli", "redis-benchmark"]
            run(["make", f"-j{os.cpu_count()}", *settings, *programs], folder / "src")
    return folder / "src" / "redis-server"


def nginx():
    """nginx, with its default modules but for those that need other libraries."""
    folder = CACHE / "nginx"
    with once(folder) as needed:
        if needed:
            shutil.copytree(source("nginx"), folder, symlinks=True, dirs_exist_ok=True)
            run(["./configure", "--with-cc-opt=-O2", "--without-http_rewrite_module"], folder)
            run(["make", f"-j{os.cpu_count()}"], folder)
    return folder / "objs" / "nginx"


def postgresql(flags="-O2"):
    """The folder that PostgreSQL is installed in, pgbench included. It may be copied elsewhere."""
    folder = _variant("postgresql", flags)
    with once(folder) as needed:
        if needed:
            [package] = run(
                ["apt-cache", "search", "--names-only", "^postgresql-[0-9]+$"], folder
            ).split()[:1]
            settings = ["--enable-debug", "--without-readline", "--without-icu", "--disable-rpath"]
            settings.append(f"CFLAGS={flags}")
            run([source(package) / "configure", f"--prefix={folder}/tree", *settings], folder)
            run(["make", f"-j{os.cpu_count()}", "install"], folder)
    return folder / "tree"


def unpacked(*packages):
    """A folder with the files of these binary packages, which stay uninstalled."""
    folder = CACHE / packages[-1]
    with once(folder) as needed:
        if needed:
            run(["apt-get", "download", *packages], folder)
            for archive in folder.glob("*.deb"):
                run(["dpkg-deb", "--extract", archive, "."], folder)
                archive.unlink()
    return folder


def cargo_program(name):
    """An optimised build of an installed crate's program, and the crate's folder."""
    registry = Path("/usr/share/cargo/registry")
    folder = CACHE / f"cargo-{name}"
    with once(folder) as needed:
        if needed:
            shutil.copytree(next(registry.glob(f"{name}-[0-9]*")), folder, dirs_exist_ok=True)
            (folder / "Cargo.lock").unlink(missing_ok=True)
            manifest = folder / "Cargo.toml"
            manifest.write_text(
                re.sub(r"(?m)^\[dev-dependencies.*\n(.+\n)*", "", manifest.read_text())
            )
            settings = [
                'source.crates-io.replace-with="debian"',
                f'source.debian.directory="{registry}"',
                "profile.release.debug=true",
            ]
            options = [f"--config={setting}" for setting in settings]
            run(["cargo", "build", "--release", "--offline", *options], folder)
    return folder / "target" / "release" / name, folder
