// Help text, the manual page and bash completion, all made from the commands' own descriptions.
#pragma once

#include "cli/command.h"

#include <stdio.h>

#define PROGRAM_SUMMARY "let an LLM do GPT training research overnight"

// The command of this name. Without one it gives NULL, and `err` suggests the nearest.
const Command *command_find(const char *name, Error *err);

void help_overview(FILE *out);
void help_command(FILE *out, const Command *command);
void help_manual(FILE *out);     // roff, for man(1)
void help_completion(FILE *out); // a bash script
