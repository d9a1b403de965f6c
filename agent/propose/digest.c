// The history as the LLM reads it. Its size is bounded, so older trials get fewer words, but each leaves a trace.
#include "agent/propose/prompt.h"

#include "base/memory.h"
#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Sixteenths of the budget. The older ideas get what the others leave.
enum { KEPT_SHARE = 2, RECENT_SHARE = 2, CRASH_SHARE = 1, VALUES_SHARE = 2, WORDS_SHARE = 1, SHARES = 16 };
enum { MOST_RECENT = 12, FULL_LINE = 200, SHORTEST_IDEA = 32, IDEA_OVERHEAD = 14, CAUSE_KEY = 48 };

static bool failed(const Trial *trial)
{
    return trial->status != STATUS_BASELINE && trial->status != STATUS_KEEP;
}

static void append_outcome(Buffer *out, const Trial *trial)
{
    if (trial->status == STATUS_CRASH)
        buffer_puts(out, "crash");
    else if (trial->status == STATUS_EARLY_STOP)
        buffer_puts(out, "stopped");
    else if (!trial->compared)
        buffer_puts(out, "earlier");
    else
        buffer_printf(out, "%+.4f", trial->margin);
}

static void append_changes(Buffer *out, const Proposal *proposal)
{
    Buffer changes = {0};
    proposal_append_changes(&changes, proposal);
    text_append_clipped(out, proposal->description, FULL_LINE);
    if (changes.size && strncmp(changes.data, proposal->description, SHORTEST_IDEA) != 0) {
        buffer_puts(out, " [");
        text_append_clipped(out, changes.data, FULL_LINE);
        buffer_putc(out, ']');
    }
    buffer_free(&changes);
}

static void append_curve(Buffer *out, const float *losses)
{
    const char *label = "; loss";
    for (int i = 0; i < TRIAL_LOSSES; i++) {
        if (losses[i] != 0) {
            buffer_printf(out, "%s %.3f@%d%%", label, losses[i], 100 * (trial_loss_points[i] + 1) / CURVE_POINTS);
            label = "";
        }
    }
}

static void append_in_full(Buffer *out, const Trial *trial)
{
    const char *status = trial->status == STATUS_EARLY_STOP ? "stopped early" : experiment_status_name(trial->status);
    buffer_printf(out, "exp%d %s", trial->number, status);
    if (trial->val_bpb > 0)
        buffer_printf(out, " %.6f", trial->val_bpb);
    if (trial->compared)
        buffer_printf(out, " (%+.6f)", trial->margin);
    if (trial->parent >= 0) {
        buffer_puts(out, trial->by_llm ? " by you: " : " by the tuner: ");
        append_changes(out, &trial->proposal);
    }
    if (trial->steps > 0)
        buffer_printf(out, "; %.0f steps, %.0f tokens/s, %.1f GB, %.2fM parameters", trial->steps,
                      trial->tokens_per_second, trial->memory_gb, trial->params_millions);
    append_curve(out, trial->losses);
    // The judge's remark holds the figures of its time.
    if (trial->stale)
        buffer_puts(out, "; earlier");
    else if (*trial->note && (trial->compared || trial->status != STATUS_KEEP))
        buffer_printf(out, "; %s", trial->note);
    buffer_putc(out, '\n');
}

static void append_kept(Buffer *out, const Trial *trial)
{
    if (trial->status != STATUS_KEEP)
        return;
    buffer_printf(out, "exp%d ", trial->number);
    append_outcome(out, trial);
    buffer_putc(out, ' ');
    append_changes(out, &trial->proposal);
    buffer_putc(out, '\n');
}

// The lines of as many of the latest trials as fit, oldest first. Returns the index of the first.
static size_t append_latest(Buffer *out, const char *title, const History *history, size_t most, size_t budget,
                            void (*append_line)(Buffer *, const Trial *))
{
    Buffer lines = {0};
    size_t first = history->count;
    while (first > 1 && history->count - first < most) {
        append_line(&lines, &history->trials[first - 1]);
        if (lines.size > budget && first < history->count)
            break;
        first--;
    }
    if (lines.size)
        buffer_puts(out, title);
    for (size_t i = first; i < history->count; i++)
        append_line(out, &history->trials[i]);
    buffer_free(&lines);
    return first;
}

static bool same_cause(const Trial *a, const Trial *b)
{
    return a->status == STATUS_CRASH && b->status == STATUS_CRASH && strncmp(a->note, b->note, CAUSE_KEY) == 0;
}

static void append_crashes(Buffer *out, const History *history, size_t end, size_t budget)
{
    size_t start = out->size;
    bool *counted = xcalloc(end + 1, sizeof *counted);
    for (size_t i = end; i-- > 0 && out->size - start < budget;) {
        const Trial *trial = &history->trials[i];
        if (trial->status != STATUS_CRASH || counted[i])
            continue;
        int times = 0;
        for (size_t j = 0; j <= i; j++) {
            bool same = same_cause(trial, &history->trials[j]);
            counted[j] |= same;
            times += same;
        }
        buffer_printf(out, "%s%d x, last exp%d (", out->size == start ? "\n## Causes of older crashes\n" : "", times,
                      trial->number);
        text_append_clipped(out, trial->proposal.description, SHORTEST_IDEA);
        buffer_puts(out, "): ");
        text_append_clipped(out, trial->note, FULL_LINE);
        buffer_putc(out, '\n');
    }
    free(counted);
}

// ---- Values that lost, by setting ----

typedef struct {
    const Trial *trial;
    const char *value;
    double number; // 0 for a string
} Loss;

static int by_value(const void *left, const void *right)
{
    const Loss *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return strcmp(a->value, b->value);
}

// One for each value: the trial that changed the fewest other things, which says most about it.
static size_t collect_losses(Loss *losses, const History *history, const char *name)
{
    size_t count = 0, distinct = 0;
    for (const Trial *trial = history->trials; trial < history->trials + history->count; trial++) {
        for (size_t i = 0; i < trial->proposal.change_count && failed(trial) && !trial->edits_code && !trial->stale;
             i++) {
            const Change *change = &trial->proposal.changes[i];
            if (strcmp(change->name, name) == 0) {
                losses[count++] = (Loss){trial, change->value, strtod(change->value, NULL)};
                break;
            }
        }
    }
    qsort(losses, count, sizeof *losses, by_value);
    for (size_t i = 0; i < count; i++) {
        if (distinct == 0 || by_value(&losses[distinct - 1], &losses[i]) != 0)
            losses[distinct++] = losses[i];
        else if (losses[i].trial->proposal.change_count < losses[distinct - 1].trial->proposal.change_count)
            losses[distinct - 1] = losses[i];
    }
    return distinct;
}

// Evenly spaced through the sorted values, both ends included.
static void append_losses(Buffer *out, const Setting *setting, const Loss *losses, size_t count, size_t most)
{
    size_t shown = count < most ? count : most;
    buffer_printf(out, "%s, %zu value%s:", setting->name, count, count > 1 ? "s" : "");
    for (size_t i = 0; i < shown; i++) {
        const Loss *loss = &losses[shown > 1 ? i * (count - 1) / (shown - 1) : 0];
        buffer_putc(out, ' ');
        text_append_clipped(out, loss->value, SHORTEST_IDEA);
        buffer_puts(out, " (");
        append_outcome(out, loss->trial);
        buffer_puts(out, loss->trial->proposal.change_count > 1 ? "*)" : ")");
    }
    buffer_putc(out, '\n');
}

static void append_values(Buffer *out, const History *history, size_t budget)
{
    enum { NAME_BYTES = 32, VALUE_BYTES = 18, MOST_VALUES = 12 };
    Settings settings = {0};
    Error err;
    if (source_settings(&settings, &history->best_source, &err) < 0)
        return;
    Loss *losses = xcalloc(history->count, sizeof *losses);
    size_t start = out->size;
    for (size_t i = 0; i < settings.count && out->size - start < budget; i++) {
        double room = ((double)budget / (double)settings.count - NAME_BYTES) / VALUE_BYTES;
        size_t count = collect_losses(losses, history, settings.items[i].name);
        if (count && out->size == start)
            buffer_puts(out, "\n## Values that were not kept (* other settings changed too)\n");
        if (count)
            append_losses(out, &settings.items[i], losses, count, (size_t)fmin(fmax(room, 2), MOST_VALUES));
    }
    free(losses);
    settings_free(&settings);
}

// ---- Older ideas that failed ----

static bool is_failed_idea(const Trial *trial)
{
    return failed(trial) && (trial->by_llm || trial->edits_code);
}

typedef struct {
    char text[24];
    int count;
} DigestWord;

static int by_text(const void *left, const void *right)
{
    return strcmp(((const DigestWord *)left)->text, ((const DigestWord *)right)->text);
}

static int by_count(const void *left, const void *right)
{
    int more = ((const DigestWord *)right)->count - ((const DigestWord *)left)->count;
    return more ? more : by_text(left, right);
}

static size_t collect_words(DigestWord **words, size_t count, const char *text)
{
    enum { SHORTEST_WORD = 4 };
    while (*text) {
        DigestWord word = {.count = 1};
        size_t length = 0;
        for (; isalpha((unsigned char)*text) || *text == '_'; text++)
            if (length < sizeof word.text - 1)
                word.text[length++] = (char)tolower((unsigned char)*text);
        text += length == 0;
        if (length >= SHORTEST_WORD) {
            *words = array_grow(*words, count, sizeof word);
            (*words)[count++] = word;
        }
    }
    return count;
}

// For ideas that no longer get a line each.
static void append_topics(Buffer *out, const History *history, size_t end, size_t budget)
{
    DigestWord *words = NULL;
    size_t count = 0, distinct = 0, start = out->size;
    for (size_t i = 0; i < end; i++)
        if (is_failed_idea(&history->trials[i]))
            count = collect_words(&words, count, history->trials[i].proposal.description);
    if (!words)
        return;
    qsort(words, count, sizeof *words, by_text);
    for (size_t i = 0; i < count; i++) {
        if (distinct > 0 && by_text(&words[distinct - 1], &words[i]) == 0)
            words[distinct - 1].count++;
        else
            words[distinct++] = words[i];
    }
    qsort(words, distinct, sizeof *words, by_count);
    buffer_printf(out, "Before exp%d, by the words of their descriptions:", history->trials[end].number);
    for (size_t i = 0; i < distinct && out->size - start < budget; i++)
        buffer_printf(out, " %s %d,", words[i].text, words[i].count);
    buffer_putc(out, '\n');
    free(words);
}

static size_t idea_bytes(const Trial *trial, size_t width)
{
    return is_failed_idea(trial) ? IDEA_OVERHEAD + strnlen(trial->proposal.description, width) : 0;
}

static size_t ideas_bytes(const History *history, size_t end, size_t width)
{
    size_t total = 0;
    for (size_t i = 0; i < end; i++)
        total += idea_bytes(&history->trials[i], width);
    return total;
}

// Descriptions are shortened until all fit. Only then do the oldest lose their lines.
static void append_ideas(Buffer *out, const History *history, size_t end, size_t budget, size_t topics_budget)
{
    size_t width = FULL_LINE, first = 0, total = ideas_bytes(history, end, width);
    if (total == 0)
        return;
    while (total > budget + topics_budget && width > SHORTEST_IDEA) {
        width -= 4;
        total = ideas_bytes(history, end, width);
    }
    if (total > budget + topics_budget)
        for (; total > budget; first++)
            total -= idea_bytes(&history->trials[first], width);
    buffer_puts(out, "\n## Older ideas that were not kept (number, outcome, description)\n");
    append_topics(out, history, first, topics_budget);
    for (const Trial *trial = history->trials + first; trial < history->trials + end; trial++) {
        if (!is_failed_idea(trial))
            continue;
        buffer_printf(out, "%d ", trial->number);
        append_outcome(out, trial);
        buffer_putc(out, ' ');
        text_append_clipped(out, trial->proposal.description, width);
        buffer_putc(out, '\n');
    }
}

static bool has_stale_trial(const History *history)
{
    for (size_t i = 0; i < history->count; i++)
        if (history->trials[i].stale)
            return true;
    return false;
}

void digest_append(Buffer *out, const History *history, size_t budget_bytes)
{
    size_t share = budget_bytes / SHARES, start = out->size;
    buffer_printf(out,
                  "%zu experiments so far. A signed figure is val_bpb less the best at the time: negative is better.\n",
                  history->count);
    if (has_stale_trial(history))
        buffer_puts(out, "Those marked \"earlier\" ran on another card, build or set of kernels, so their figures "
                         "would not compare and are left out.\n");
    append_in_full(out, &history->trials[0]);
    if (history->best > 0) {
        buffer_puts(out, "The best, whose source is above: ");
        append_in_full(out, &history->trials[history->best]);
    }
    append_latest(out, "\n## Kept\n", history, history->count, KEPT_SHARE * share, append_kept);

    Buffer recent = {0};
    size_t older = append_latest(&recent, "\n## Latest\n", history, MOST_RECENT, RECENT_SHARE * share, append_in_full);
    if (older > 1)
        append_values(out, history, VALUES_SHARE * share);
    append_crashes(out, history, older, CRASH_SHARE * share);
    size_t used = out->size - start + recent.size + WORDS_SHARE * share;
    append_ideas(out, history, older, budget_bytes > used ? budget_bytes - used : 0, WORDS_SHARE * share);
    buffer_puts(out, buffer_text(&recent));
    buffer_free(&recent);
}
