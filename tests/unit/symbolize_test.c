/* The small parts of reading programs: bytes, paths, names and the default filters. */
#include "base/paths.h"
#include "symbolize/demangle.h"
#include "symbolize/toolchain.h"
#include "tests/unit/recordings.h"

/* Frees `text`. */
static void assert_text(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    free(text);
}

static void a_reader_stops_at_the_end(UNUSED_STATE)
{
    struct reader reader = reader_make("\xe5\x8e\x26\x7f\xfe\xffword\0ab", 13);
    assert_int_equal(reader_uleb(&reader), 624485);
    assert_int_equal(reader_sleb(&reader), -1);
    assert_int_equal(reader_signed(&reader, 2), -2);
    assert_string_equal(reader_string(&reader), "word");
    assert_false(reader.failed);
    assert_string_equal(reader_string(&reader), "");
    assert_true(reader.failed);
    assert_int_equal(reader_u32(&reader), 0);
    assert_true(reader_from(reader_make("ab", 2), UINT64_MAX).failed);
}

static void paths_are_normalised(UNUSED_STATE)
{
    assert_text(path_join("/a/b", "../c/./d.c"), "/a/c/d.c");
    assert_text(path_join("/a", "/usr//lib/../include/x.h"), "/usr/include/x.h");
    assert_text(path_join("/a", "../../../x"), "/x");
    assert_text(path_join("./build", "../../x.c"), "../x.c");
    assert_text(path_join("", "./..x/a b.c"), "..x/a b.c");
}

static void names_are_readable(UNUSED_STATE)
{
    assert_text(demangle("_ZN2ns5twiceIiEET_S1_"), "ns::twice<int>(int)");
    assert_text(demangle_without_parameters("_ZN2ns1fEi"), "ns::f");
    assert_text(demangle("_ZN5crate4show17h0123456789abcdefE"), "crate::show");
    assert_text(demangle("_Z9short"), "_Z9short");
    assert_text(demangle_strip_clone("f.part.0.constprop.1.cold"), "f");
    assert_text(demangle_strip_clone("main.partition"), "main.partition");
    assert_true(demangle_is_fragment("f.isra.0.cold") && demangle_is_fragment("f.part.0"));
    assert_false(demangle_is_fragment("f.constprop.0") || demangle_is_fragment("main.colder"));
}

/* Each parameter is a pair of the one before, so the last would take gigabytes. */
static void an_endless_name_stays_as_it_is(UNUSED_STATE)
{
    char name[512] = "_Z1f1PIiiE";
    for (const char *digit = "0123456789ABCDEFGHIJKLMNOPQRSTUV"; *digit; digit++) {
        size_t length = strlen(name);
        snprintf(name + length, sizeof(name) - length, "S_IS%c_S%c_E", *digit, *digit);
        if (*digit == '0')
            assert_text(demangle(name), "f(P<int, int>, P<P<int, int>, P<int, int> >)");
    }
    assert_text(demangle(name), name);
}

static void toolchain_files_are_told_apart(UNUSED_STATE)
{
    struct toolchain plain = {0}, go = {.go_root = "/opt/go/src/"}, trimmed = {.go_root = ""};
    assert_true(toolchain_owns_file(&plain, "/usr/include/c++/12/bits/stl_vector.h"));
    assert_true(toolchain_owns_file(&plain, "/rustc/0123/library/core/src/option.rs"));
    assert_false(toolchain_owns_file(&plain, "/home/me/include/list.h"));
    assert_false(toolchain_owns_file(&plain, "net/socket.c"));
    assert_true(toolchain_owns_file(&go, "/opt/go/src/fmt/print.go"));
    assert_false(toolchain_owns_file(&go, "/home/me/runtime/main.go"));
    assert_true(toolchain_owns_file(&trimmed, "net/http/server.go"));
    assert_false(toolchain_owns_file(&trimmed, "network/main.go"));
}

static void toolchain_functions_are_told_apart(UNUSED_STATE)
{
    struct toolchain plain = {0}, rust = {.is_rust = true};
    assert_true(toolchain_owns_function(&plain, "std::vector<int>::size() const"));
    assert_false(toolchain_owns_function(&plain, "core::start()"));
    assert_false(toolchain_owns_function(&plain, "main"));
    assert_true(toolchain_owns_function(&rust, "<&T as core::fmt::Debug>::fmt"));
    assert_false(toolchain_owns_function(&rust, "<mine::Point as core::fmt::Debug>::fmt"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_stops_at_the_end),
        cmocka_unit_test(paths_are_normalised),
        cmocka_unit_test(names_are_readable),
        cmocka_unit_test(an_endless_name_stays_as_it_is),
        cmocka_unit_test(toolchain_files_are_told_apart),
        cmocka_unit_test(toolchain_functions_are_told_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
