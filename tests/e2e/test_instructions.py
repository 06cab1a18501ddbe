"""Indirect jumps, and instructions that a kernel refuses to probe or gets wrong."""

import pytest
from support.coverage import check_lines
from support.planning import record
from support.programs import TOOLCHAINS, build

pytestmark = [pytest.mark.root, pytest.mark.core]
FIXED = ["gcc -O2 -fno-pie -no-pie -fcf-protection", "clang -O2 -fno-pie -no-pie"]


@pytest.mark.parametrize("toolchain", [*TOOLCHAINS, *FIXED, "clang -O2 -fuse-ld=lld"])
def test_jump_tables_and_computed_gotos_give_exact_lines(toolchain):
    program = build("programs/jumps.c", toolchain)
    for choice in "145":
        check_lines("programs/jumps.c", choice, record(program, choice))


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_awkward_instructions_are_covered_and_compute_the_same(toolchain):
    coverage = record(build("programs/instructions.c", toolchain))
    check_lines("programs/instructions.c", coverage=coverage)
    assert "refused" not in coverage.summary


@pytest.mark.parametrize("flags", ["", "-fuse-ld=lld"])
def test_code_that_the_loader_rewrites_computes_the_same(flags):
    program = build("programs/relocated.c", f"gcc -O2 -fPIE -pie -Wl,-z,notext {flags}")
    assert False not in record(program).lines("relocated.c").values()
