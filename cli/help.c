#include "cli/help.h"

#include "base/memory.h"
#include "base/terminal.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { OPTION_COLUMN = 26, WIDEST_PAGE = 100 };

const Command *command_find(const char *name, Error *err)
{
    Suggestion meant = {.word = name};
    const char *completed = NULL;
    for (const Command *const *command = commands; *command; command++) {
        if (strcmp((*command)->name, name) == 0)
            return *command;
        suggestion_offer(&meant, (*command)->name);
        if (strlen(name) >= 3 && text_starts_with((*command)->name, name))
            completed = (*command)->name;
    }
    if (completed || meant.best)
        error_set(err, "unknown command '%s'; did you mean '%s'?", name, completed ? completed : meant.best);
    else
        error_set(err, "unknown command '%s'; `autoresearch --help` lists them", name);
    return NULL;
}

// Prints the words of text[0..size) from `column` on, and starts further lines at `indent`.
static void print_wrapped(FILE *out, const char *text, size_t size, int column, int indent)
{
    int width = terminal_columns(fileno(out), WIDEST_PAGE);
    width = width < WIDEST_PAGE ? width : WIDEST_PAGE;
    bool first = true;
    for (size_t at = strspn(text, " \n"); at < size; at += strspn(text + at, " \n")) {
        int length = (int)strcspn(text + at, " \n");
        if (!first && column + 1 + length >= width)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        else if (!first)
            column += fprintf(out, " ");
        column += fprintf(out, "%.*s", length, text + at);
        at += (size_t)length;
        first = false;
    }
    fputc('\n', out);
}

// Prose is filled to the page. Blank and indented lines stay as they are.
static void print_details(FILE *out, const char *text)
{
    while (*text) {
        size_t size = strcspn(text, "\n");
        if (size == 0 || *text == ' ') {
            fprintf(out, "%.*s\n", (int)size, text);
        } else {
            while (text[size] && !strchr(" \n", text[size + 1]))
                size += 1 + strcspn(text + size + 1, "\n");
            print_wrapped(out, text, size, 0, 0);
        }
        text += size + (text[size] == '\n');
    }
}

static void print_entry(FILE *out, const char *term, const char *meaning, int meaning_column)
{
    int column = fprintf(out, "  %s", term);
    if (column + 2 > meaning_column) {
        fputc('\n', out);
        column = 0;
    }
    fprintf(out, "%*s", meaning_column - column, "");
    print_wrapped(out, meaning, strlen(meaning), meaning_column, meaning_column);
}

// An example's comment goes on a line of its own, so that the command is never wrapped and can be pasted.
static void print_examples(FILE *out, const char *text)
{
    for (text += strspn(text, " \n"); *text; text += strspn(text, " \n")) {
        size_t size = strcspn(text, "\n");
        const char *comment = memmem(text, size, " # ", 3);
        size_t length = comment ? (size_t)(comment - text) : size;
        if (comment)
            fprintf(out, " %.*s\n", (int)(size - length), comment);
        while (length > 0 && text[length - 1] == ' ')
            length--;
        fprintf(out, "  %.*s\n", (int)length, text);
        text += size;
    }
}

void help_overview(FILE *out)
{
    fputs("autoresearch: " PROGRAM_SUMMARY "\n\nusage: autoresearch COMMAND [OPTION]...\n\nCommands:\n", out);
    for (const Command *const *command = commands; *command; command++)
        print_entry(out, (*command)->name, (*command)->summary, 14);
    fputs("\nExamples:\n", out);
    print_examples(out, "autoresearch init lab && cd lab # make a lab\n"
                        "autoresearch run --detach --max-hours 8 # a night of experiments\n"
                        "autoresearch dashboard # watch it\n"
                        "autoresearch report # read it in the morning\n");
    fputs("\n`autoresearch COMMAND --help` gives a command's options and examples.\n", out);
}

void help_command(FILE *out, const Command *command)
{
    fprintf(out, "usage: autoresearch %s [OPTION]...%s%s\n\n", command->name, command->operands ? " " : "",
            command->operands ? command->operands : "");
    char *sentence = xformat("%c%s.", toupper((unsigned char)command->summary[0]), command->summary + 1);
    print_details(out, sentence);
    free(sentence);
    if (command->details) {
        fputc('\n', out);
        print_details(out, command->details);
    }
    fputs("\nOptions:\n", out);
    const Option *option = NULL;
    for (size_t i = 0; (option = command_option(command, i)); i++) {
        char *term = xformat("--%s%s%s", option->name, option->value ? " " : "", option->value ? option->value : "");
        print_entry(out, term, option->help, OPTION_COLUMN);
        free(term);
    }
    print_entry(out, "-h, --help", "show this text", OPTION_COLUMN);
    if (command->examples) {
        fputs("\nExamples:\n", out);
        print_examples(out, command->examples);
    }
}
