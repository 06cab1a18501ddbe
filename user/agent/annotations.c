/* Checks a pod's annotations. A mistake in one refuses the pod, as a guess might record too much.
 */
#include "user/agent/annotations.h"

#include <ctype.h>

#include "user/agent/fields.h"

#define RECORD ANNOTATION_PREFIX "record"

enum {
    VALUE_LIMIT = 4096,
    NAME_LIMIT = 253,
    DEFAULT_RATE = 19,
    RATE_LIMIT = 999,
};

static char *trim(char *text)
{
    text += strspn(text, " \t\r\n");
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

bool annotations_is_name(const char *text)
{
    const char *end = text;
    while (isalnum((unsigned char)*end) || (*end && strchr("._-", *end)))
        end++;
    return isalnum((unsigned char)*text) && !*end && end - text <= NAME_LIMIT;
}

/* Each of these returns NULL for a value that it does not take. */
static json_t *parse_truth(char *text)
{
    bool is_true = strcasecmp(text, "true") == 0;
    return is_true || strcasecmp(text, "false") == 0 ? json_boolean(is_true) : NULL;
}

static json_t *parse_name(char *text)
{
    return annotations_is_name(text) ? json_string(text) : NULL;
}

static json_t *parse_level(char *text)
{
    static const char *const levels[] = {"function", "line", "none"};
    for (size_t index = 0; index < COUNT_OF(levels); index++)
        if (strcasecmp(text, levels[index]) == 0)
            return json_string(levels[index]);
    return NULL;
}

static json_t *parse_rate(char *text)
{
    json_t *truth = parse_truth(text);
    if (truth)
        return json_integer(json_is_true(truth) ? DEFAULT_RATE : 0);
    char *end;
    long rate = strtol(text, &end, 10);
    return end == text || *end || rate < 0 || rate > RATE_LIMIT ? NULL : json_integer(rate);
}

/* A JSON array, as people try, would otherwise pass for globs that match nothing. */
static json_t *parse_list(char *text)
{
    json_auto_t *items = json_array();
    if (strchr(text, '"'))
        return NULL;
    for (char *item; (item = strsep(&text, ",\r\n"));)
        if (*(item = trim(item)))
            json_array_append_new(items, json_string(item));
    return json_array_size(items) ? json_incref(items) : NULL;
}

#define TRUTH parse_truth, "true or false"
#define LIST parse_list, "a list without quotes, as in a, b"

static const struct annotation {
    const char *name;
    json_t *(*parse)(char *text);
    const char *expected;
} annotations[] = {
    {"record", TRUTH},    {"workload", parse_name, "a name of letters, digits, '.', '_' and '-'"},
    {"containers", LIST}, {"modules", LIST},
    {"include", LIST},    {"exclude", LIST},
    {"functions", LIST},  {"level", parse_level, "function, line or none"},
    {"branches", TRUTH},  {"profile", parse_rate, "true, false or up to 999 samples a second"},
};

static int read_one(json_t *settings, const char *key, json_t *value, struct error *error)
{
    const char *text = json_string_value(value) ?: "";
    if (strlen(text) > VALUE_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "%s is over %d bytes long", key, VALUE_LIMIT);
    SCOPED_MEMORY char *copy = string_copy(text);
    for (const struct annotation *each = annotations; each < annotations + COUNT_OF(annotations);
         each++) {
        if (strcmp(key + strlen(ANNOTATION_PREFIX), each->name) != 0)
            continue;
        if (json_object_set_new(settings, each->name, each->parse(trim(copy))))
            return fail(error, ERROR_BAD_INPUT, "%s is '%.80s'; it takes %s", key, text,
                        each->expected);
        return 0;
    }
    return fail(error, ERROR_BAD_INPUT,
                "there is no annotation %s; there are record, workload, containers, modules, "
                "include, exclude, functions, level, branches and profile",
                key);
}

/* Where the label and the annotation disagree, no wins. */
static int read_consent(bool *consents, json_t *metadata, struct error *error)
{
    json_t *answers[] = {field(metadata, "labels", RECORD), field(metadata, "annotations", RECORD)};
    json_auto_t *read = json_object();
    for (size_t index = 0; index < COUNT_OF(answers); index++)
        if (answers[index] && !json_is_false(field(read, "record")) &&
            read_one(read, RECORD, answers[index], error))
            return -1;
    *consents = json_is_true(field(read, "record"));
    return 0;
}

int annotations_read(json_t **settings, json_t *metadata, struct error *error)
{
    *settings = NULL;
    bool consents;
    if (read_consent(&consents, metadata, error))
        return -1;
    if (!consents)
        return 0;
    json_auto_t *read = json_object();
    const char *key;
    json_t *value;
    json_object_foreach(field(metadata, "annotations"), key, value)
        if (text_starts_with(key, ANNOTATION_PREFIX) && read_one(read, key, value, error))
            return -1;
    if (field_is(read, "none", "level") && !field_number(read, "profile"))
        return fail(
            error, ERROR_BAD_INPUT,
            "covtrace/level is none and covtrace/profile is off, which leaves nothing to do");
    json_object_del(read, "record");
    *settings = json_incref(read);
    return 0;
}
