/* Reading unified diffs. */
#include "tests/unit/recordings.h"

static void print_side(FILE *stream, const struct patch_side *side)
{
    fprintf(stream, "[%s]", side->path ?: "");
    array_each(range, side->lines)
        fprintf(stream, " %u-%u", range->first, range->last);
}

/* `expected` is the error's message without the path, or a line for each file. */
static void assert_patch(const char *text, const char *expected)
{
    FILE *input = fopen(scratch_path(), "w");
    fputs(text, input);
    fclose(input);
    SCOPED(patch_free) struct patch_file *patch = NULL;
    struct error error;
    if (patch_read(&patch, scratch_path(), &error)) {
        *strchr(error.message, ';') = '\0';
        assert_string_equal(error.message + strlen(scratch_path()), expected);
        return;
    }
    char found[512] = "";
    FILE *stream = fmemopen(found, sizeof(found), "w");
    array_each(file, patch) {
        print_side(stream, &file->before);
        array_each(line, file->insertions)
            fprintf(stream, " after %u", *line);
        fputc(' ', stream);
        print_side(stream, &file->after);
        fputc('\n', stream);
    }
    fclose(stream);
    assert_string_equal(found, expected);
}

static void both_sides_are_numbered(UNUSED_STATE)
{
    assert_patch(
        "--- a/x.c\n+++ b/x.c\n@@ -1,4 +1,5 @@ f()\n one\n-two\n+2\n\n+new\n four\n"
        "\\ No newline at end of file\n@@ -20,0 +22,2 @@\n+a\n+b\n@@ -30 +32,0 @@\n-gone\n",
        "[a/x.c] 2-2 30-30 after 3 after 20 [b/x.c] 2-2 4-4 22-23\n");
}

static void content_that_looks_like_a_header_is_content(UNUSED_STATE)
{
    assert_patch(
        "Subject: x\n---\n--- a/x.lua\n+++ b/x.lua\n@@ -1 +1 @@\n--- old\n+++ new\n-- \n2.39\n",
        "[a/x.lua] 1-1 [b/x.lua] 1-1\n");
}

static void names_are_unquoted_and_lose_their_dates(UNUSED_STATE)
{
    assert_patch("--- /dev/null\n+++ \"b/\\303\\251 \\\"\\t\\\\.c\"\t\n@@ -0,0 +1 @@\n+x\n",
                 "[] after 0 [b/\303\251 \"\t\\.c] 1-1\n");
    assert_patch("--- old/a b.c\t2024-01-01\n+++ new/a b.c\t2024-01-02\n@@ -1 +1 @@\n-x\n+y",
                 "[old/a b.c] 1-1 [new/a b.c] 1-1\n");
}

static void a_patch_saved_on_windows_is_the_same(UNUSED_STATE)
{
    assert_patch("\357\273\277--- a/x.c\r\n+++ b/x.c\r\n@@ -1,2 +1,2 @@\r\n\r\n-x\r\n+y\r\n",
                 "[a/x.c] 2-2 [b/x.c] 2-2\n");
}

static void no_change_is_not_an_error(UNUSED_STATE)
{
    assert_patch("", "");
    assert_patch("diff --git a/x b/x\nold mode 100644\nnew mode 100755\n", "");
}

static void what_cannot_be_read_is_named(UNUSED_STATE)
{
    assert_patch("int main;\n", " is not a unified diff");
    assert_patch("diff --git a/x b/x\r--- a/x\r+++ b/x\r\n", " is not a unified diff");
    assert_patch("--- a\n+++ b\n@@ -1,2 +1,2 @@\n x\n",
                 ", line 4: the diff ends in the middle of a hunk");
    assert_patch("--- a\n+++ b\n@@ -1 +1 @@\n-x\n-y\n",
                 ", line 5: this line does not fit the counts at the head of its hunk");
    assert_patch("--- a\n+++ b\n@@@ -1 -1 +1 @@@\n",
                 ", line 3: this is not a hunk of a diff between two versions");
    assert_patch("--- a\n+++ b\n@@ -9 +9 @@\n-x\n+y\n@@ -1 +1 @@\n",
                 ", line 6: this hunk is out of order");
    assert_patch("--- a\n+++ b\n--- a\n+++ b\n",
                 ", line 3: this file is changed twice, so its line numbers differ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_are_numbered),
        cmocka_unit_test(content_that_looks_like_a_header_is_content),
        cmocka_unit_test(names_are_unquoted_and_lose_their_dates),
        cmocka_unit_test(a_patch_saved_on_windows_is_the_same),
        cmocka_unit_test(no_change_is_not_an_error),
        cmocka_unit_test(what_cannot_be_read_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
