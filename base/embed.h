/* Puts a file of the source tree into the program. */
#pragma once

/*
 * At file scope, defines `name` as the NUL-terminated content of `path`, given from the top of the
 * tree. The compiler does not see the dependency, so name it in a makefile:
 *
 *     $(BUILD)/user/reports/html.o: user/reports/html/report.js
 */
#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl " #name "\n"                                                                   \
            ".hidden " #name "\n" #name ":\n"                                                      \
            ".incbin \"" path "\"\n"                                                               \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */
