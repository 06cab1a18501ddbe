/* Option parsing and messages for every command. */
#include "user/cli/cli.h"

#include <getopt.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    FIRST_LONG_CODE = 256,
};

int cli_text(const char *text, void *value, struct error *error)
{
    *(const char **)value = text;
    return *text ? 0 : fail(error, ERROR_USAGE, "the value is empty");
}

int cli_list(const char *text, void *value, struct error *error)
{
    char ***list = value;
    const char *item;
    if (cli_text(text, &item, error))
        return -1;
    arrput(*list, (char *)item);
    return 0;
}

int cli_number(const char *text, void *value, struct error *error)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number <= 0 || number > INT_MAX)
        return fail(error, ERROR_USAGE, "'%s' is not a whole number above 0", text);
    *(int *)value = number;
    return 0;
}

bool cli_quantity(const char *text, const struct cli_unit *units, size_t count, int64_t *value)
{
    char *end;
    double number = strtod(text, &end);
    for (size_t index = 0; index < count; index++) {
        double quantity = number * (double)units[index].size;
        if (strcmp(end, units[index].suffix) == 0 && quantity >= 1 && quantity < 1e18) {
            *value = (int64_t)quantity;
            return true;
        }
    }
    return false;
}

int cli_duration(const char *text, void *value, struct error *error)
{
    static const struct cli_unit units[] = {{"ms", MILLISECOND},  {"", SECOND},
                                            {"s", SECOND},        {"m", 60 * SECOND},
                                            {"h", 3600 * SECOND}, {"d", 86400 * SECOND}};
    if (cli_quantity(text, units, COUNT_OF(units), value))
        return 0;
    return fail(error, ERROR_USAGE, "'%s' is not a duration such as 500ms, 30s, 5m, 2h or 7d",
                text);
}

static int code_of(const struct cli_option *options, const struct cli_option *option)
{
    return option->letter ? option->letter : FIRST_LONG_CODE + (int)(option - options);
}

int cli_parse(int count, char **arguments, const struct cli_option *options, bool takes_command,
              const char *help, struct error *error)
{
    char letters[128];
    char *next = stpcpy(letters, takes_command ? "+:h" : ":h");
    SCOPED_ARRAY struct option *names = NULL;
    for (const struct cli_option *option = options; option->name; option++) {
        arrput(names, ((struct option){option->name, option->parse != NULL, NULL,
                                       code_of(options, option)}));
        if (option->letter)
            next += sprintf(next, "%c%s", option->letter, option->parse ? ":" : "");
    }
    arrput(names, ((struct option){"help", no_argument, NULL, 'h'}));
    arrput(names, (struct option){0});

    for (int code; (code = getopt_long(count, arguments, letters, names, NULL)) != -1;) {
        if (code == 'h') {
            fputs(help, stdout);
            return CLI_HELP_SHOWN;
        }
        if (code == ':')
            return fail(error, ERROR_USAGE, "%s needs a value", arguments[optind - 1]);
        const struct cli_option *option = options;
        while (option->name && code_of(options, option) != code)
            option++;
        if (!option->name && optopt > ' ' && optopt < FIRST_LONG_CODE)
            return fail(error, ERROR_USAGE, "unknown option -%c", optopt);
        if (!option->name)
            return fail(error, ERROR_USAGE, "unknown option %s", arguments[optind - 1]);
        if (!option->parse)
            *(bool *)option->value = true;
        else if (option->parse(optarg, option->value, error))
            return fail(error, ERROR_USAGE, "--%s: %s", option->name, error->message);
    }
    return optind;
}

void cli_say(const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    SCOPED_MEMORY char *printable = text_printable(message);
    fprintf(stderr, "covtrace: %s\n", printable);
}
