"""What gets installed works, and its manual page and completions say what --help says."""

import functools
import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from support import managed
from support.commands import TIMEOUT, covtrace
from support.made_up import shop
from support.programs import BUILD, ROOT, build

COMMANDS = re.findall(r'\{"([a-z-]+)", command_', (ROOT / "user/cli/main.c").read_text())
REFERENCES = BUILD / "packaging"
VALUES = {
    "rep": {"report"},
    "report --format s": {"source", "sonar"},
    "report --format=m": {"markdown"},
    "profile --format f": {"folded", "flamegraph"},
    "--level ": {"function", "line"},
    "ctl -p 1 s": {"status", "snapshot", "stop"},
    "merge -o d": {"day.db", "deep"},
    "report --source-root d": {"deep"},
    "-- sha256s": {"sha256sum"},
}


def output(*command, **options):
    return subprocess.check_output([*map(str, command)], text=True, timeout=TIMEOUT, **options)


def make(*arguments):
    """Runs outside any make that started the tests, and rebuilds nothing under them."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    output("make", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", *arguments, env=environment)


@functools.cache
def options_of(command):
    """Those in the first column of the help; the text may also name other programs' options."""
    text = covtrace(command, "--help").stdout
    columns = re.findall(r"^ {1,8}((?:-[\w-]+(?: \S+)?, )*--\S+)", text, re.M)
    options = set(re.findall(r"--[a-z0-9-]+", " ".join(columns)))
    usage = re.match(r"Usage: .*(\n +covtrace .*)*", text)[0]
    assert options and set(re.findall(r"--[a-z][a-z-]*", usage)) <= options
    return options


@pytest.fixture
def expected_completions():
    Path("day.db").touch()
    Path("deep").mkdir()
    return VALUES | {f"{name} --": options_of(name) | {"--help"} for name in COMMANDS}


def test_the_version_is_the_same_everywhere():
    version = re.fullmatch(r"covtrace (\d+\.\d+\.\d+)\n", covtrace("--version").stdout)[1]
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version
    assert f"Version: {version}\n" in (BUILD / "lib/pkgconfig/covtrace.pc").read_text()
    assert f'"covtrace {version}"' in (REFERENCES / "manual").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_names_the_options_that_the_command_parses(command):
    source = (ROOT / f"user/cli/{command}.c").read_text()
    for shared in re.findall(r"\b([A-Z]+)\w*_OPTIONS\(", source):
        source += (ROOT / f"user/cli/{shared.lower()}.h").read_text()
    rows = re.findall(r"""\{[\s\\]*"([a-z0-9-]+)", (?:0|'(.)'),\s+(\w+),\s+&""", source)
    assert {f"--{name}" for name, _, _ in rows} == options_of(command)
    text = covtrace(command, "--help").stdout
    for name, letter, parser in rows:
        shown = re.search(rf"^ {{1,8}}(?:-(.), |--.*, )?--{name}\b(?!-)( \S)?", text, re.M)
        assert (shown[1] or "", bool(shown[2])) == (letter, parser != "NULL"), name


def test_the_command_reference_is_what_the_help_says():
    written = (ROOT / "docs/commands.md").read_text()
    assert written == (REFERENCES / "markdown").read_text(), "run make reference"
    for command in COMMANDS:
        section = written.split(f"\n## {command}\n")[1].split("\n## ")[0]
        assert set(re.findall(r"^\| `(?:-., )?(--[\w-]+)", section, re.M)) == options_of(command)


def test_the_command_reference_names_the_variables_that_are_read():
    folders = ("base", "symbolize", "uprobes", "user")
    code = "".join(path.read_text() for name in folders for path in (ROOT / name).rglob("*.c"))
    named = re.findall(r"\w+", (ROOT / "docs/commands.md").read_text())
    assert {"NO_COLOR"} <= set(re.findall(r'getenv\("(\w+)"\)', code)) <= set(named)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_page_has_every_word_of_the_help(command):
    page = re.sub(".\b", "", output("mandoc", "-Tascii", "-Owidth=999", REFERENCES / "manual"))
    section = re.search(rf"^COVTRACE {command.upper()}\n((?: .*\n|\n)+)", page, re.M)[1]
    synopsis = page[page.index("SYNOPSIS") : page.index("DESCRIPTION")]
    text = covtrace(command, "--help").stdout.removeprefix("Usage:")
    text = re.sub(r"Other commands.*?\n\n", "", text, flags=re.S)
    assert set(re.split(r"[\s,]+", text)) <= set(re.split(r"[\s,]+", synopsis + section))
    assert command == "record" or re.search(rf"\b{command}\b", covtrace("--help").stdout)


def test_the_manual_page_is_well_formed():
    problems = subprocess.run(
        ["mandoc", "-Tlint", "-Wwarning", REFERENCES / "manual"], capture_output=True, text=True
    )
    assert [line for line in problems.stdout.splitlines() if "date" not in line] == []


def test_bash_completes_commands_options_and_values(expected_completions):
    script = 'source "$0"; COMP_WORDS=(covtrace "$@"); COMP_CWORD=$#; _covtrace'
    script += '; printf "%s\\n" "${COMPREPLY[@]}"'
    for line, expected in expected_completions.items():
        words = line.replace("=", " = ").split(" ")
        found = output("bash", "-c", script, REFERENCES / "bash", *words)
        assert set(found.split()) == expected, line


class Zsh:
    """An interactive zsh, whose Tab puts every match on the line and whose Enter prints it."""

    SETUP = """PS1=; fpath=($PWD/functions $fpath); autoload compinit; compinit -u -D
        zstyle ':completion:*' completer _all_matches _complete
        zstyle ':completion:*' insert true
        bindkey '^I' complete-word
        show() { print -r "<<$BUFFER>>"; BUFFER=; }; zle -N accept-line show"""

    def __init__(self, spawn):
        Path("functions").mkdir()
        Path("functions/_covtrace").symlink_to(REFERENCES / "zsh")
        Path(".zshrc").write_text(self.SETUP)
        self.terminal, other_end = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
        spawn("zsh", "-di", env={**os.environ, "ZDOTDIR": ".", "TERM": "dumb"}, **streams)
        os.close(other_end)

    def complete(self, line):
        os.write(self.terminal, f"covtrace {line}\t\n".encode())
        seen = b""
        while not (found := re.search(rb"<<(covtrace .*)>>", seen)):
            assert select.select([self.terminal], [], [], TIMEOUT)[0], seen
            seen += os.read(self.terminal, 65536)
        words = found[1].decode().split()[line.count(" ") + 1 :]
        return {word.rstrip("/=").split("=")[-1] for word in words}


def test_zsh_completes_commands_options_and_values(spawn, expected_completions):
    shell = Zsh(spawn)
    for line, expected in expected_completions.items():
        assert shell.complete(line) == expected, line
    os.close(shell.terminal)


def test_make_install_obeys_prefix_and_destdir():
    make("install", f"DESTDIR={Path.cwd()}/stage", "PREFIX=/opt/x")
    prefix = Path("stage/opt/x").resolve()
    assert all(prefix in path.parents for path in Path.cwd().rglob("*") if path.is_file())
    for name in (
        "include/covtrace.h",
        "lib/libcovtrace.so",
        "share/man/man1/covtrace.1",
        "share/bash-completion/completions/covtrace",
        "share/zsh/site-functions/_covtrace",
        "share/doc/covtrace/LICENSE",
    ):
        assert (prefix / name).stat().st_size
    shop()
    assert "6/16" in output(prefix / "bin/covtrace", "report")


@pytest.mark.root
@managed.needs_dotnet
def test_an_installed_covtrace_records_dotnet_without_its_build_folder():
    make("install", f"PREFIX={Path.cwd()}")
    shutil.copytree(managed.build_dotnet("Features").parent, "app")
    Path("dotnet").mkdir()
    hide = 'mount --bind "$1" dotnet && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    hidden = ("unshare", "-m", "sh", "-c", hide, "sh", managed.DOTNET_ROOT, BUILD)
    output(*hidden, "bin/covtrace", "--", "dotnet/dotnet", "app/Features.dll")
    assert re.search(r"hit +\S*Main\(", output("bin/covtrace", "report", "--format", "functions"))


@pytest.mark.root
def test_the_debian_package_installs_and_records():
    make("deb")
    version = covtrace("--version").stdout.split()[1]
    (package,) = BUILD.glob(f"covtrace_{version}_*.deb")
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ("libbpf1", "libsqlite3-0", "libxml2"))
    # A private dpkg database with this machine's packages, so that the dependencies are checked.
    Path("root/var/lib/dpkg/updates").mkdir(parents=True)
    Path("root/var/lib/dpkg/status").write_text(output("dpkg-query", "--status"))
    dpkg = ["dpkg", f"--root={Path('root').resolve()}", "--log=/dev/null", "--no-triggers"]
    output(*dpkg, "--install", package, stderr=subprocess.DEVNULL)
    assert output(*dpkg, "--verify", "covtrace", stderr=subprocess.DEVNULL) == ""

    program = Path("root/usr/bin/covtrace").resolve()
    output(program, "--", build("reports/closures.cpp"))
    assert re.search(r"hit +main\b", output(program, "report", "--format", "functions"))
    output(*dpkg, "--purge", "covtrace", stderr=subprocess.DEVNULL)
    assert not program.exists()
