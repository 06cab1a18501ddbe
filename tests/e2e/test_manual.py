"""The manual's commands work and print what it shows, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import TIMEOUT
from support.programs import BUILD, FIXTURES, ROOT, build

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
GUIDES = ["README", "dead-code", "integration-tests", "requests", "profiling", "counts", "library"]


@pytest.fixture
def shell(start):
    """Runs a script in a network of its own, beside the programs that the manual speaks of."""
    shutil.copy(build("guides/server.c", "gcc -O1"), "server")
    shutil.copy(build("reports/closures.cpp"), "app")
    shutil.copy(build("cmocka_suite.c", "gcc -O2 -lcmocka"), "cmocka_suite")
    shutil.copy(FIXTURES / "guides/integration-tests.sh", ".")
    Path("examples").symlink_to(ROOT / "examples")
    server = start("unshare", "--net", "sh", "-c", "ip link set lo up && exec ./server")
    environment = os.environ | {
        "pid": str(server.pid),
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(BUILD / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(BUILD / "lib"),
    }

    def run(script):
        command = ["nsenter", "--net", f"--target={server.pid}", "bash", "-eo", "pipefail", "-c"]
        result = subprocess.run(
            [*command, script], env=environment, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert result.returncode == 0, script + result.stderr
        return result.stdout

    return run


def essence(text):
    """Its lines, without the spacing, figures and folders that vary from one run to the next."""
    return [re.sub(r"\s+|\d+|/\S*/", "", line) for line in text.splitlines() if line != "..."]


@pytest.mark.root
@pytest.mark.parametrize("name", GUIDES)
def test_the_commands_of_a_page_work_in_order(name, shell):
    (blocks,) = [BLOCK.findall(page.read_text()) for page in PAGES if page.stem == name]
    assert blocks
    for commands, shown in blocks:
        brief = re.sub(r"-d \d+[smh]\b", "-d 100ms", commands)
        printed = iter(essence(shell(re.sub(r"^sudo ", "", brief, flags=re.M))))
        assert [line for line in essence(shown) if line not in printed] == [], commands
        # The server has users between one block and the next.
        shell("curl -s localhost:8080/login localhost:8080/logout")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_library_reference_names_every_call():
    calls = re.findall(r"\b(covtrace_\w+)\(", (ROOT / "include/covtrace.h").read_text())
    named = re.findall(r"`(covtrace_\w+)`", (ROOT / "docs/library.md").read_text())
    assert set(named) == set(calls)
