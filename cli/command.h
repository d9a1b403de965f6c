// A command describes its options as data, which drives parsing, --help, the manual page and completion.
// cli/cmd_NAME.c defines `const Command cmd_NAME`; the build lists those files in `commands`.
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EXIT_USAGE = 2 };

typedef enum { OPTION_FLAG, OPTION_TEXT, OPTION_INT, OPTION_NUMBER } OptionType;

typedef struct {
    const char *name; // without the dashes; NULL ends a list
    OptionType type;
    const char *value; // its name in --help; "a|b|c" also limits a text to those words
    const char *help;
    double min, max; // of a number, inclusive
} Option;

typedef struct Args Args;

enum { MAX_OPTION_LISTS = 4 };
typedef struct {
    const char *name, *summary;
    const char *operands; // as --help shows them
    int min_operands, max_operands;
    const char *details, *examples; // lines of text, each ending in a newline
    const Option *options[MAX_OPTION_LISTS];
    // Returns the exit status. If it is not 0 and `err` has a message, main prints that. -1 counts as 1.
    int (*run)(const Args *args, Error *err);
} Command;

extern const Command *const commands[]; // ends with NULL
// The command's option number `index`, counted through all its lists, or NULL past the last.
const Option *command_option(const Command *command, size_t index);

typedef struct {
    const Option *option;
    const char *text; // NULL for a flag
} GivenOption;

// Values have been checked against their option's type and range.
struct Args {
    const Command *command;
    GivenOption *given; // in the order typed
    size_t given_count;
    const char **operands;
    int operand_count;
    bool help;
};

// Takes the words after the command's name, which must outlive *out. Release it with args_free, also on failure.
int args_parse(Args *out, const Command *command, int count, char **words, Error *err);
void args_free(Args *args);

// The last value given wins.
bool args_has(const Args *args, const char *name);
const char *args_text(const Args *args, const char *name, const char *fallback);
int64_t args_int(const Args *args, const char *name, int64_t fallback);
double args_number(const Args *args, const char *name, double fallback);
// For an option whose value is "a|b|c": the place of the given word in that list.
int args_choice(const Args *args, const char *name, int fallback);
// For a repeated option: its value number `index`, or NULL past the last.
const char *args_nth(const Args *args, const char *name, size_t index);

#define fail_usage(err, ...) (error_set(err, __VA_ARGS__), EXIT_USAGE)
