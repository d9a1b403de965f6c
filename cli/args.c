#include "cli/command.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

const Option *command_option(const Command *command, size_t index)
{
    for (int i = 0; i < MAX_OPTION_LISTS && command->options[i]; i++)
        for (const Option *option = command->options[i]; option->name; option++)
            if (index-- == 0)
                return option;
    return NULL;
}

static const Option *find_option(const Command *command, const char *name, Error *err)
{
    Suggestion meant = {.word = name};
    const Option *option = NULL;
    for (size_t i = 0; (option = command_option(command, i)); i++) {
        if (strcmp(option->name, name) == 0)
            return option;
        suggestion_offer(&meant, option->name);
    }
    if (meant.best)
        error_set(err, "unknown option --%s; did you mean --%s?", name, meant.best);
    else
        error_set(err, "unknown option --%s", name);
    return NULL;
}

// -1 if it is not one of them.
static int place_among(const char *word, const char *choices)
{
    for (int place = 0; *choices; place++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncmp(word, choices, length) == 0)
            return place;
        choices += length + (choices[length] == '|');
    }
    return -1;
}

static int check_value(const Option *option, const char *text, Error *err)
{
    if (option->type == OPTION_TEXT) {
        if (strchr(option->value, '|') && place_among(text, option->value) < 0)
            return fail(err, "--%s: '%s' is not one of %s", option->name, text, option->value);
        return 0;
    }
    int64_t whole = 0;
    double number = 0;
    bool is_int = option->type == OPTION_INT;
    if ((is_int && !text_to_int(&whole, text)) || !text_to_double(&number, text) || number < option->min ||
        number > option->max)
        return fail(err, "--%s: '%s' is not a %s from %.15g to %.15g", option->name, text,
                    is_int ? "whole number" : "number", option->min, option->max);
    return 0;
}

// Reads --name, --name=value or --name value at words[*at], and leaves *at on the last word used.
static int parse_option(Args *args, int count, char **words, int *at, Error *err)
{
    const char *word = words[*at] + (words[*at][1] == '-' ? 2 : 1), *equals = strchr(word, '=');
    char *name = xformat("%.*s", (int)strcspn(word, "="), word);
    const Option *option = find_option(args->command, name, err);
    free(name);
    if (!option)
        return -1;
    const char *text = equals ? equals + 1 : NULL;
    if (option->type == OPTION_FLAG && text)
        return fail(err, "--%s takes no value", option->name);
    if (option->type != OPTION_FLAG) {
        if (!text && *at + 1 == count)
            return fail(err, "--%s needs a value: %s", option->name, option->value);
        text = text ? text : words[++*at];
        if (check_value(option, text, err) < 0)
            return -1;
    }
    args->given[args->given_count++] = (GivenOption){option, text};
    return 0;
}

int args_parse(Args *out, const Command *command, int count, char **words, Error *err)
{
    *out = (Args){.command = command,
                  .given = xcalloc((size_t)count, sizeof *out->given),
                  .operands = xcalloc((size_t)count, sizeof *out->operands)};
    bool only_operands = false;
    for (int at = 0; at < count; at++) {
        const char *word = words[at];
        if (only_operands || word[0] != '-' || !word[1])
            out->operands[out->operand_count++] = word;
        else if (strcmp(word, "--") == 0)
            only_operands = true;
        else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            out->help = true;
        else if (parse_option(out, count, words, &at, err) < 0)
            return -1;
    }
    if (!out->help && out->operand_count < command->min_operands)
        return fail(err, "missing %s", command->operands);
    if (!out->help && out->operand_count > command->max_operands)
        return fail(err, "unexpected argument '%s'", out->operands[command->max_operands]);
    return 0;
}

void args_free(Args *args)
{
    free(args->given);
    free(args->operands);
    *args = (Args){0};
}

static const GivenOption *last_given(const Args *args, const char *name)
{
    for (size_t i = args->given_count; i-- > 0;)
        if (strcmp(args->given[i].option->name, name) == 0)
            return &args->given[i];
    return NULL;
}

bool args_has(const Args *args, const char *name)
{
    return last_given(args, name) != NULL;
}

const char *args_text(const Args *args, const char *name, const char *fallback)
{
    const GivenOption *given = last_given(args, name);
    return given ? given->text : fallback;
}

int64_t args_int(const Args *args, const char *name, int64_t fallback)
{
    text_to_int(&fallback, args_text(args, name, ""));
    return fallback;
}

double args_number(const Args *args, const char *name, double fallback)
{
    text_to_double(&fallback, args_text(args, name, ""));
    return fallback;
}

int args_choice(const Args *args, const char *name, int fallback)
{
    const GivenOption *given = last_given(args, name);
    return given ? place_among(given->text, given->option->value) : fallback;
}

const char *args_nth(const Args *args, const char *name, size_t index)
{
    for (size_t i = 0; i < args->given_count; i++)
        if (strcmp(args->given[i].option->name, name) == 0 && index-- == 0)
            return args->given[i].text;
    return NULL;
}
