#include "kernel_search/search/prompt.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>

extern const char kernel_prompt_text[];
extern const char *const fp8_matmul_sources[][2], *const fp8_gradient_sources[][2];

static const char *const directions[] = {
    "Find what limits the fastest kernel above, and remove that.",
    "Combine the best ideas of the two fastest kernels above.",
    "Try a different division of the work: other tiles, a split sum, or persistent blocks.",
    "Move less memory and hide its latency: wider loads, more stages, and launches fused into one.",
};

void kernel_prompt_append_source(Buffer *out, const char *source)
{
    buffer_printf(out, "```cuda\n%s%s```\n", source, text_ends_with(source, "\n") ? "" : "\n");
}

void kernel_prompt_system(Buffer *out, bool hopper)
{
    buffer_puts(out, kernel_prompt_text);
    if (!hopper)
        return;
    buffer_puts(out, "\n# Headers for this card\n");
    for (int i = 0; i < KERNEL_HEADER_COUNT; i++) {
        buffer_printf(out, "#include \"%s\" gives:\n", kernel_headers[i].name);
        kernel_prompt_append_source(out, kernel_headers[i].text);
    }
}

static void append_attempt(Buffer *out, const char *title, const cJSON *attempt)
{
    buffer_printf(out, "\n# %s\n", title);
    kernel_prompt_append_source(out, json_string(attempt, "source", ""));
    attempt_append_feedback(out, attempt);
}

// FP8 has no inner loop among the headers, and the trainer's shows its layouts and how long its sums may be.
static void append_trainers_source(Buffer *out, const Task *task)
{
    buffer_puts(out, "\n# The trainer's kernel\nThis is the source of the kernel to beat. It is only for reading: "
                     "these files cannot be included, so copy what you want.\n");
    for (const char *const(*file)[2] = task->in_place ? fp8_gradient_sources : fp8_matmul_sources; **file; file++) {
        buffer_printf(out, "%s:\n", (*file)[0]);
        kernel_prompt_append_source(out, (*file)[1]);
    }
}

// The greatest win on this card at another task of the same kind.
static const cJSON *related_winner(const KernelQuestion *q)
{
    const cJSON *best = NULL;
    size_t kind = q->task->kind == TASK_FOLDER ? 1 : strcspn(q->task->name, ":");
    for (const cJSON *attempt = q->archive->attempts->child; attempt; attempt = attempt->next) {
        const char *task = json_string(attempt, "task", "");
        if (strncmp(task, q->task->name, kind) == 0 && strcmp(task, q->task->name) != 0 &&
            json_is(attempt, "card", q->card->chip) &&
            json_number(attempt, "speedup", 0) > json_number(best, "speedup", 1))
            best = attempt;
    }
    return best;
}

const cJSON *kernel_prompt_user(Buffer *out, const KernelQuestion *q)
{
    buffer_puts(out, "The card: ");
    hardware_describe(out, q->card);
    buffer_puts(out, "\n\n");
    task_describe(out, q->task);
    if (q->against_trainer && q->examples > 0 && q->card->capability == 90 && element_is_fp8(q->task->tensors[0].type))
        append_trainers_source(out, q->task);

    const cJSON *best[MAX_EXAMPLES], *related = q->examples > 1 ? related_winner(q) : NULL;
    size_t count = archive_best(best, q->examples - (related != NULL), q->archive, q->task->name, q->card->chip);
    if (related) {
        char *title = xformat("A winner at %s", json_string(related, "task", ""));
        append_attempt(out, title, related);
        free(title);
    }
    for (size_t i = count; i-- > 0;)
        if (best[i] != q->last)
            append_attempt(out, i ? "A correct kernel" : "The fastest so far", best[i]);
    if (q->last)
        append_attempt(out, "Your last attempt", q->last);

    bool repair = q->last && !json_bool(q->last, "correct", false);
    size_t direction = count > 1 ? (size_t)q->turn % COUNT_OF(directions) : 0;
    buffer_printf(out, "\n%s\n", repair ? "Repair your last attempt." : count ? directions[direction] : "Write it.");
    if (q->hint)
        buffer_printf(out, "The user adds: %s\n", q->hint);
    return repair ? q->last : count ? best[0] : NULL;
}

// The start of the next line that begins with a fence, or NULL.
static const char *find_fence(const char *line)
{
    while (*line && !text_starts_with(line + strspn(line, " "), "```")) {
        line += strcspn(line, "\n");
        line += *line == '\n';
    }
    return *line ? line : NULL;
}

char *kernel_reply_source(const char *reply)
{
    const char *best = reply, *start, *fence = find_fence(reply);
    size_t best_size = strlen(reply), best_score = 0, declared_bonus = best_size;
    while (fence && (start = strchr(fence, '\n'))) {
        const char *end = find_fence(++start);
        size_t size = end ? (size_t)(end - start) : strlen(start);
        size_t score = size + (memmem(start, size, "//@", 3) ? declared_bonus : 0);
        if (score >= best_score) {
            best = start;
            best_size = size;
            best_score = score;
        }
        fence = end ? find_fence(end + strcspn(end, "\n")) : NULL;
    }
    return xformat("%.*s", (int)best_size, best);
}
