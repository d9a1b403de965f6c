#include "agent/propose/prompt.h"

#include "agent/tune/tuner.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

extern const char prompt_task_text[]; // agent/propose/prompt.md

enum { CONTEXT_BYTES = 4096, REPLY_SHOWN_BYTES = 8192 };

// A request must be valid UTF-8, whatever the user's files and a compiler's output hold.
static void append_lines(Buffer *out, const char *text, size_t max_bytes)
{
    Buffer part = {0};
    for (size_t i = 0; i < max_bytes && text[i]; i++)
        if (text[i] != '\r')
            buffer_putc(&part, text[i]);
    text_append_printable(out, buffer_text(&part), true);
    if (out->size && out->data[out->size - 1] != '\n')
        buffer_putc(out, '\n');
    buffer_free(&part);
}

static void append_file(Buffer *out, const char *path, const char *text)
{
    buffer_printf(out, "\n# %s\n```c\n", path);
    append_lines(out, text, SOURCE_MAX_BYTES);
    buffer_puts(out, "```\n");
}

static void append_section(Buffer *out, const char *title, const char *text)
{
    if (!text || !*text)
        return;
    buffer_printf(out, "\n# %s\n", title);
    append_lines(out, text, CONTEXT_BYTES);
}

void prompt_system(Buffer *out, const char *program)
{
    buffer_puts(out, prompt_task_text);
    char *reference = source_reference();
    append_file(out, "ops.h", reference);
    free(reference);
    buffer_puts(out, "\n# The user's brief (program.md)\n");
    append_lines(out, program, strlen(program));
}

static void append_in_flight(Buffer *out, const Situation *situation)
{
    Buffer text = {0};
    buffer_puts(&text, "Propose something independent of this. What is kept meanwhile will lie under your change.\n");
    for (size_t i = 0; i < situation->in_flight_count; i++) {
        const Proposal *proposal = &situation->in_flight[i];
        buffer_printf(&text, "%s [", proposal->description ? proposal->description : "");
        proposal_append_changes(&text, proposal);
        buffer_puts(&text, "]\n");
    }
    append_section(out, "Training now", text.data);
    buffer_free(&text);
}

// What changes least comes first, for servers that reuse a prompt's unchanged beginning.
void prompt_user(Buffer *out, const Situation *situation, size_t history_bytes, const char *rejected)
{
    const History *history = situation->history;
    append_section(out, "Hardware", situation->hardware);
    append_section(out, "Protocol", situation->protocol);
    append_file(out, SOURCE_MODEL_PATH, history->best_source.model);
    append_file(out, SOURCE_CONFIG_PATH, history->best_source.config);
    append_section(out, "Time per op in the best model", situation->profile);

    buffer_puts(out, "\n# History\n");
    if (situation->noise > 0)
        buffer_printf(out, "Seeds alone move val_bpb by %.5f (standard deviation).\n", situation->noise);
    digest_append(out, history, history_bytes);
    append_section(out, "Your recent proposals that were rejected before training", rejected);

    Buffer state = {0};
    tuner_describe(&state, history);
    append_section(out, "The tuner", state.data);
    buffer_free(&state);
    if (situation->in_flight_count)
        append_in_flight(out, situation);
    if (situation->no_code)
        buffer_puts(out, "\nThis machine cannot confine code, so use `set` only and leave `edits` empty.\n");
    buffer_puts(out, "\nPropose the next experiment, as one JSON object.\n");
}

void prompt_repair(Buffer *out, const char *reply, const char *reason)
{
    if (*reply) {
        buffer_puts(out, "\n# Your reply\n");
        append_lines(out, reply, REPLY_SHOWN_BYTES);
    }
    append_section(out, "It was rejected, and nothing of it was applied", reason);
    buffer_puts(out, "Repair it, or propose something else, as one whole JSON object.\n");
}
