/* Lists of the runtime's ids. */
#include "base/search.h"
#include "user/runtimes/inside/coreclr.h"

enum {
    WIDTH_LIMIT = 2,
};

void words_add(struct words *words, uintptr_t word)
{
    if (words->count == words->capacity) {
        size_t capacity = 2 * words->capacity + 64;
        uintptr_t *grown = words->failed ? NULL : realloc(words->items, capacity * sizeof(word));
        if (!grown) {
            words->failed = true;
            return;
        }
        words->items = grown;
        words->capacity = capacity;
    }
    words->items[words->count++] = word;
}

static int compare_words(const void *left, const void *right)
{
    return ORDER(*(const uintptr_t *)left, *(const uintptr_t *)right);
}

void words_sort(struct words *words)
{
    if (!words->count)
        return;
    qsort(words->items, words->count, sizeof(uintptr_t), compare_words);
    size_t count = take(words->count, 1);
    for (size_t index = 1; index < count; index++)
        if (words->items[index] != words->items[words->count - 1])
            words->items[words->count++] = words->items[index];
}

bool words_hold(const struct words *sorted, uintptr_t word)
{
    return sorted->count &&
           bsearch(&word, sorted->items, sorted->count, sizeof(word), compare_words);
}

void words_deinit(struct words *words)
{
    free(words->items);
    *words = (struct words){0};
}

void words_enumerate(struct words *words, com_object info, enum info_slot slot, size_t width)
{
    com_object enumerator;
    if (CALL(info, slot, &enumerator) < 0) {
        words->failed = true;
        return;
    }
    uintptr_t item[WIDTH_LIMIT] = {0};
    uint32_t fetched;
    while (CALL(enumerator, ENUMERATOR_NEXT, 1, item, &fetched) == 0)
        for (size_t index = 0; index < width; index++)
            words_add(words, item[index]);
    CALL(enumerator, RELEASE);
}
