/* The gaps of a recording, and the doubts about its sources. */
#include "user/reports/caveats.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "user/reports/words.h"

#define GAP_WARNING "code that ran only in a gap reads as not hit"

char **describe_gaps(const struct recording *recording)
{
    struct {
        char *key;
        size_t count;
        double seconds;
    } *causes = NULL;
    array_each(gap, recording->gaps) {
        if (shgeti(causes, gap->cause) < 0)
            shputs(causes, (__typeof__(*causes)){.key = gap->cause});
        ptrdiff_t index = shgeti(causes, gap->cause);
        causes[index].count++;
        causes[index].seconds += (double)(gap->ended - gap->began) / SECOND;
    }
    char **sentences = NULL;
    if (causes)
        arrput(sentences, string_copy("This recording has gaps, and " GAP_WARNING ":"));
    for (ptrdiff_t index = 0; index < shlen(causes); index++) {
        SCOPED_MEMORY char *cause = text_printable(causes[index].key);
        arrput(sentences,
               string_format("%s, in %s: %s", phrase_duration(causes[index].seconds).text,
                             phrase_count(causes[index].count, "gap").text, cause));
    }
    shfree(causes);
    return sentences;
}

void print_gaps(FILE *stream, const struct recording *recording)
{
    char **sentences = describe_gaps(recording);
    array_each(sentence, sentences)
        fprintf(stream, "%s%s\n", sentence == sentences ? "" : "  ", *sentence);
    if (sentences)
        fputc('\n', stream);
    strings_free(sentences);
}

static char *gap_caveat(const struct gap *gaps)
{
    int64_t longest = 0;
    array_each(gap, gaps)
        longest = MAX(longest, gap->ended - gap->began);
    return string_format("the recording has %s of up to %s, and " GAP_WARNING,
                         phrase_count(arrlenu(gaps), "gap").text,
                         phrase_duration((double)longest / SECOND).text);
}

struct finding {
    size_t count;
    const char *example;
};

static void find(struct finding *finding, const struct covered_file *file, bool applies)
{
    if (applies && finding->count++ == 0)
        finding->example = file->name;
}

static void add_finding(char ***caveats, struct finding finding, const char *what)
{
    if (!finding.count)
        return;
    SCOPED_MEMORY char *more = string_format(" and %zu more", finding.count - 1);
    arrput(*caveats,
           string_format("%s: %s%s", what, finding.example, finding.count > 1 ? more : ""));
}

char **coverage_caveats(const struct coverage *coverage)
{
    struct finding missing = {0}, changed = {0}, apart = {0};
    array_each(file, coverage->files) {
        bool is_source = !file->is_module && !file_is_further_version(file);
        find(&apart, file, file_is_further_version(file));
        find(&missing, file, is_source && file->status == SOURCE_MISSING);
        find(&changed, file, is_source && file->status == SOURCE_CHANGED);
    }
    char **caveats = NULL;
    if (coverage->recording->gaps)
        arrput(caveats, gap_caveat(coverage->recording->gaps));
    if (coverage->is_patch && !arrlenu(coverage->files))
        arrput(caveats, string_format(
                            "the patch adds no line of recorded code; its paths are taken from %s/",
                            coverage->root));
    add_finding(&caveats, apart,
                "kept apart, as the builds were not shown to have the same source");
    add_finding(&caveats, changed, "source changed since it was recorded");
    add_finding(&caveats, missing, "source not found (try --source-root or --path-map)");
    return caveats;
}
