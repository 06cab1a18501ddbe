"""Programs that are past a limit. Most are small files that stand for gigabytes."""

import os
import struct
import subprocess
from pathlib import Path

from support.programs import build

PROGRAM = Path("program")
LONG = 1 << 20
MANY = 20000
MAIN = """.section .note.GNU-stack; .text; .globl main; .type main, @function
main: xor %eax, %eax; ret; .size main, . - main
"""

# A unit with a line table; a function; an inlined copy with a name; one with ranges; a block.
ABBREVIATIONS = """.section .debug_abbrev
.byte 1, 0x11, 1, 0x10, 0x17, 0, 0
.byte 2, 0x2e, 1, 0x03, 0x08, 0x11, 0x01, 0x12, 0x0b, 0, 0
.byte 3, 0x1d, 0, 0x03, 0x0e, 0, 0
.byte 4, 0x1d, 0, 0x55, 0x17, 0, 0
.byte 5, 0x0b, 1, 0, 0
.byte 0
"""


def assemble(text, *flags):
    command = ["gcc", "-o", PROGRAM, "-x", "assembler", "-", *flags]
    subprocess.run(command, input=f"{MAIN}{text}\n", text=True, check=True)


def repeat(count, text):
    """`text` may use \\@ for a number that differs each time."""
    return f"\n.macro one\n{text}\n.endm\n.rept {count}\none\n.endr\n.purgem one\n"


def function(name, body):
    return f".text; .type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n"


def with_dwarf(children="", more="", folders="", files=""):
    """main, in DWARF 4, with these entries inside it and these names in its line table."""
    assemble(f"""{ABBREVIATIONS}
.section .debug_info
.long 2f - 1f; 1: .short 4; .long 0; .byte 8
.byte 1; .long 0
.byte 2; .asciz "main"; .quad main; .byte 3
{children}
.byte 0, 0; 2:
.section .debug_line
.long 3f - 1f; 1: .short 4; .long 2f - 4f; 4: .byte 1, 1, 1, -5, 14, 13; .zero 12
{folders}
.byte 0; .asciz "main.c"; .byte 0, 0, 0
{files}
.byte 0; 2: .byte 0, 9, 2; .quad main; .byte 1, 2, 3, 0, 1, 1; 3:
{more}""")


def overwrite(offset, layout, *values):
    with open(PROGRAM, "r+b") as file:
        os.pwrite(file.fileno(), struct.pack(layout, *values), offset)


def section(name):
    """Its offset and size."""
    listing = subprocess.check_output(["readelf", "-SW", PROGRAM], text=True)
    return [int(field, 16) for field in listing.split(f" {name} ")[1].split()[2:4]]


def large_file():
    assemble("")
    os.truncate(PROGRAM, 17 << 30)


def many_sections():
    assemble("")
    [table] = struct.unpack_from("<Q", PROGRAM.read_bytes(), 40)
    overwrite(60, "<H", 0)
    overwrite(table + 32, "<Q", 1 << 24)
    os.truncate(PROGRAM, table + (64 << 24))


def many_segments():
    assemble("")
    overwrite(56, "<H", 1025)


def compressed(style, name, offset, layout):
    option = f"--compress-debug-sections={style}"
    subprocess.run(["objcopy", option, build("server.c"), PROGRAM], check=True)
    overwrite(section(name)[0] + offset, layout, 1 << 30)


def inflating_section():
    compressed("zlib", ".debug_info", 8, "<Q")


def inflating_old_section():
    compressed("zlib-gnu", ".zdebug_info", 4, ">Q")


def far_code():
    assemble('.section .far, "ax"; ret', "-Wl,--section-start=.far=0x80000000")


def large_function():
    assemble(function("large", f".zero {65 << 20}"))


def shared_symbol_name():
    assemble(function("x" * LONG, "ret") + repeat(MANY, function("f\\@", "ret")))
    content = bytearray(PROGRAM.read_bytes())
    name = content.index(b"x" * LONG) - section(".strtab")[0]
    start, size = section(".symtab")
    for entry in range(start, start + size, 24):
        struct.pack_into("<I", content, entry, name)
    PROGRAM.write_bytes(content)


def go_table(functions, name_length):
    return f""".section .gopclntab, "a"
0: .long 0xfffffffa, 0x08010000; .quad {functions}, 0, 1f - 0b, 0, 0, 2f - 0b, 3f - 0b
1: .fill {name_length}, 1, 'x'; 2: .byte 0, 2, 1, 0
3: {repeat(functions, ".quad 0, 4f - 3b")} 4: .quad 1; .long 0, 0, 0, 1, 1, 1, 0, 0
"""


def shared_go_name():
    assemble(go_table(MANY, LONG))


def doubling_titles():
    """Each template has the one before it for both its arguments."""
    types = "".join(f"S1_IS{level}_S{level}_E" for level in range(2, 9))
    name = f"_Z1fILi\\@EEv40{'a' * 40}1bIS0_S0_E{types}"
    assemble(repeat(MANY, function(name, "ret")))


def shared_dwarf_name():
    with_dwarf(
        repeat(MANY, ".byte 3; .long 0"), f".section .debug_str; .fill {LONG}, 1, 'x'; .byte 0"
    )


def shared_ranges():
    ranges = f".section .debug_ranges\n{repeat(16000, '.quad main, main + 1')} .quad 0, 0"
    with_dwarf(repeat(MANY, ".byte 4; .long 0"), ranges)


def nested_blocks(depth=1100):
    with_dwarf(f".fill {depth}, 1, 5; .zero {depth}")


def shared_folder():
    files = repeat(2 * MANY, '.asciz "\\@"; .byte 1, 0, 0')
    with_dwarf(folders=".fill 4000, 1, 'x'; .byte 0", files=files)


def long_path():
    with_dwarf(folders=".fill 4096, 1, 'x'; .byte 0")


def shared_landing_pads():
    sites = repeat(MANY, ".long \\@, 1, 1; .byte 0")
    body = f".cfi_startproc; .cfi_lsda 0x1b, table; .skip {MANY}; .cfi_endproc"
    table = f".section .rodata; table: .byte 0xff, 0xff, 3; .uleb128 {13 * MANY}\n{sites}"
    assemble(f"{table} .bss {repeat(1000, body)}")


def long_jump_table():
    """Only its last entry leads to line 3, and the constructor takes that one."""
    body = """.loc 1 1; lea table(%rip), %rdx; mov $70000, %edi
movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
usual: .loc 1 2; xor %eax, %eax
last: .loc 1 3; ret"""
    table = f".section .rodata; table: {repeat(70000, '.long usual - table')} .long last - table"
    start = '.section .init_array, "aw"; .quad dispatch'
    assemble(f'.file 1 "main.c"\n{function("dispatch", body)}{table}\n{start}', "-g")


def shared_jump_table():
    body = f"{repeat(MANY, 'lea table(%rip), %rax')} jmp *%rax; case: ret"
    table = f".section .rodata; table: {repeat(60000, '.long case - table')}"
    assemble(function("dispatch", body) + table)
