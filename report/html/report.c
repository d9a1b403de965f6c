#include "report/html/report.h"

#include "base/memory.h"
#include "base/text.h"
#include "records/diff_file.h"
#include "records/layout.h"
#include "report/html/figures.h"
#include "report/night/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN_DIFFS = 3 };

static void add_charts(Page *page, const Night *night)
{
    page_add_figure(page, (PageFigure){"progress", "Best so far",
                                       isnan(night->noise)
                                           ? "Lower is better. An arrow at the top edge is a score off the chart."
                                           : "Lower is better. The band is one standard deviation between seeds on "
                                             "each side. An arrow at the top edge is a score off the chart.",
                                       true, figure_progress, night});
    page_add_figure(page, (PageFigure){"loss", "Loss curves", "Smoothed. Earlier keeps are the thin green lines.",
                                       false, figure_losses, night});
    page_add_figure(page, (PageFigure){"memory", "Score against memory", "Lower and further left is better.", false,
                                       figure_memory, night});
}

static void add_effects(Page *page, const Influences *influences)
{
    page_add(page, "<section class=\"card\"><h2>Measured effects</h2><p class=\"note\">Each is an experiment that "
                   "differed from its parent in this setting alone, by more than the noise between seeds explains. It "
                   "holds with the other settings as they were then.</p>\n<div class=\"short\">");
    page_begin_table(page, "effects", "Setting|From|To|#Change|#Give or take|Exp");
    for (const Effect *effect = influences->effects; effect < influences->effects + influences->effect_count;
         effect++) {
        const SettingChange *change = effect->row->changes;
        page_add(page, "<tr><td>%s</td><td>%s</td><td>%s</td>", change->name, change->from, change->to);
        page_add_number(page, -effect->gain, format_change(-effect->gain).text);
        page_add_number(page, effect->reach, format_score(effect->reach).text);
        page_add(page, "<td>%s</td></tr>\n", effect->row->id);
    }
    page_end_table(page);
    page_add(page, "</div></section>\n");
}

static const char *why_no_effects(const Night *night)
{
    if (!night->journal)
        return "These are read from the descriptions. A results file holds no noise, so no effect is given.";
    return "No setting that was changed alone made a difference that is known to be more than noise.";
}

static void add_settings(Page *page, const Night *night, const Influences *influences)
{
    page_add_figure(page, (PageFigure){"settings", "Which settings mattered",
                                       "The largest measured effects. Further left is better.", false, figure_settings,
                                       influences});
    if (influences->count == 0)
        return;
    page_add(page,
             "<section class=\"card half\"><h2>Every setting tried</h2><p class=\"note\">Alone counts the scored "
             "experiments that changed nothing else. %s</p>\n<div class=\"short\">",
             influences->effect_count ? "" : why_no_effects(night));
    page_begin_table(page, "tried", "Setting|#Winner|#Tried|#Kept|#Alone");
    for (const Influence *setting = influences->items; setting < influences->items + influences->count; setting++) {
        const char *value = setting->keeps ? setting->last : night->journal ? setting->first : "";
        double number = NAN;
        text_to_double(&number, value);
        page_add(page, "<tr><td>%s</td>", setting->name);
        page_add_number(page, number, *value ? value : "-");
        page_add_number(page, setting->trials, format_count(setting->trials).text);
        page_add_number(page, setting->keeps, format_count(setting->keeps).text);
        page_add_number(page, setting->alone, format_count(setting->alone).text);
        page_add(page, "</tr>\n");
    }
    page_end_table(page);
    page_add(page, "</div></section>\n");
    if (influences->effect_count > 0)
        add_effects(page, influences);
}

static void add_diff_lines(Page *page, char *diff)
{
    bool in_hunk = false;
    for (char *line; (line = strsep(&diff, "\n")) && (diff || *line);) {
        in_hunk = text_starts_with(line, "@@") || (in_hunk && !text_starts_with(line, "diff "));
        if (!in_hunk && text_starts_with(line, "+++ b/"))
            page_add(page, "<b>%s</b>\n", line + strlen("+++ b/"));
        else if (in_hunk && *line == '+')
            page_add(page, "<ins>%s</ins>\n", line);
        else if (in_hunk && *line == '-')
            page_add(page, "<del>%s</del>\n", line);
        else if (in_hunk)
            page_add(page, "<i>%s</i>\n", line);
    }
}

static void add_diff(Page *page, const Night *night, const Experiment *experiment)
{
    Buffer diff = {0};
    if (diff_file_read(&diff, night->dir, experiment->number) && diff.size > 0) {
        page_add(page, "<pre>");
        add_diff_lines(page, diff.data);
        page_add(page, "</pre>");
    } else {
        page_add(page, "<p class=\"note\">The diff is not in this folder. It is commit %s.</p>",
                 experiment->commit.hex);
    }
    buffer_free(&diff);
}

static void add_bundle(Page *page, const Row *row)
{
    if (row->change_count + row->changes_more < 2)
        return;
    page_add(page, "<p class=\"note\">Changed together, so the gain is the bundle's: %s",
             row->changes_more ? "code, " : "");
    for (int i = 0; i < row->change_count; i++)
        page_add(page, "%s%s %s &rarr; %s", i ? ", " : "", row->changes[i].name,
                 *row->changes[i].from ? row->changes[i].from : "new", row->changes[i].to);
    page_add(page, "</p>\n");
}

static void add_keeps(Page *page, const Night *night)
{
    if (!night->tag || night->kept == 0)
        return;
    size_t count = 0;
    const Row **largest = keeps_by_gain(&count, night);
    page_add(page,
             "<section class=\"card\" id=\"kept\"><h2>What was kept</h2>"
             "<p class=\"note\">In order, each with the change in val_bpb that it made as a whole. The largest are "
             "open.</p>\n");
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        if (row->kind != ROW_KEEP)
            continue;
        bool open = false;
        for (size_t i = 0; i < count && i < OPEN_DIFFS; i++)
            open |= largest[i] == row;
        page_add(page, "<details%s><summary><b>%s</b><span class=\"badge keep\">%s</span>%s</summary>\n",
                 open ? " open" : "", row->id, format_change(-row->gain).text, row->description);
        add_bundle(page, row);
        if (*row->experiment->hypothesis)
            page_add(page, "<p class=\"note\">Hypothesis: %s</p>\n", row->experiment->hypothesis);
        page_add(page, "<p class=\"note\">Proposed by %s. Verdict: %s</p>\n", row->experiment->proposer, row->notes);
        add_diff(page, night, row->experiment);
        page_add(page, "</details>\n");
    }
    page_add(page, "</section>\n");
    free(largest);
}

static int compare_wishes(const void *left, const void *right)
{
    const Experiment *a = *(const Experiment *const *)left, *b = *(const Experiment *const *)right;
    int order = strcasecmp(a->wish, b->wish);
    return order ? order : a->number - b->number;
}

static void add_wishes(Page *page, const Night *night)
{
    if (!night->tag)
        return;
    const Experiment **wishers = xcalloc((size_t)night->tag->experiment_count + 1, sizeof(const Experiment *));
    size_t count = 0;
    for (int i = 0; i < night->tag->experiment_count; i++) {
        wishers[count] = &night->journal->experiments[night->tag->experiments[i]];
        count += wishers[count]->wish[0] != '\0';
    }
    qsort(wishers, count, sizeof(const Experiment *), compare_wishes);
    if (count > 0) {
        page_add(page, "<section class=\"card\"><h2>Ops that the LLM wished for</h2><p class=\"note\">What it would "
                       "have used, had plan/dsl/ops.h offered it.</p>\n");
        page_begin_table(page, "wishes", "Wish|#Times|#First in");
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcasecmp(wishers[end]->wish, wishers[first]->wish) == 0)
            end++;
        page_add(page, "<tr><td class=\"text\">%s</td>", wishers[first]->wish);
        page_add_number(page, (double)(end - first), format_count((double)(end - first)).text);
        page_add(page, "<td class=\"n\" data-v=\"%d\">exp%d</td></tr>\n", wishers[first]->number,
                 wishers[first]->number);
    }
    if (count > 0) {
        page_end_table(page);
        page_add(page, "</section>\n");
    }
    free(wishers);
}

static void add_table(Page *page, const Night *night)
{
    static const char *const tones[] = {
        [ROW_BASELINE] = "baseline", [ROW_KEEP] = "keep", [ROW_DISCARD] = "", [ROW_CRASH] = "crash", [ROW_OTHER] = ""};
    bool has_rate = false, has_mfu = false;
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        has_rate |= !isnan(row->tokens_per_second) || !isnan(row->steps);
        has_mfu |= !isnan(row->mfu_percent);
    }
    page_add(page,
             "<section class=\"card\" id=\"all\"><h2>All experiments</h2>\n<p class=\"note\">%s</p>\n<div "
             "class=\"controls\" hidden>"
             "<input type=\"search\" placeholder=\"Filter\" aria-label=\"Filter\"><select aria-label=\"Status\">"
             "<option value=\"\">any status</option></select><span></span><button>Show all</button></div>\n",
             night->tag ? "val_bpb is on the protocol's seed. The change is from the experiment's parent, over all the "
                          "seeds that the two were trained on."
                        : "The change is from the best before it.");
    char *headings = xformat("#Exp|Status|#val_bpb|#Change|Description|#Memory%s%s",
                             has_rate ? "|#Tokens/s|#Steps" : "", has_mfu ? "|#MFU" : "");
    page_begin_table(page, "experiments", headings);
    free(headings);
    for (const Row *row = night->rows; row < night->rows + night->row_count; row++) {
        page_add(page, "<tr data-status=\"%s\">", row->status);
        page_add_number(page, (double)(row - night->rows), row->id);
        page_add(page, "<td><span class=\"badge %s\">%s</span></td>", tones[row->kind], row->status);
        page_add_number(page, row->val_bpb, format_score(row->val_bpb).text);
        page_add_number(page, -row->gain, format_change(-row->gain).text);
        page_add(page, "<td class=\"text\">%s<small>%s</small></td>", row->description, row->notes);
        page_add_number(page, row->memory_gb, format_memory(row->memory_gb).text);
        if (has_rate) {
            page_add_number(page, row->tokens_per_second, format_count(row->tokens_per_second).text);
            page_add_number(page, row->steps, format_count(row->steps).text);
        }
        if (has_mfu)
            page_add_number(page, row->mfu_percent, format_fixed(row->mfu_percent, 1, "%").text);
        page_add(page, "</tr>\n");
    }
    page_end_table(page);
    page_add(page, "</section>\n");
}

int report_write(const Night *night, const char *path, Error *err)
{
    char *title = xformat("%s: autoresearch report", night->name);
    Page page = page_begin(title);
    free(title);

    Influences influences = influences_of(night);
    report_add_answer(&page, night, &influences);
    add_charts(&page, night);
    add_settings(&page, night, &influences);
    add_keeps(&page, night);
    add_wishes(&page, night);
    add_table(&page, night);
    influences_free(&influences);
    return page_finish(&page, path, err);
}

char *report_default_path(const Night *night)
{
    Error ignored;
    if (!night->journal)
        return xstrdup("report.html");
    if (night->manual || tag_check_name(night->tag_name, &ignored) < 0)
        return xformat("%s/manual-report.html", night->dir);
    if (strcmp(night->tag_name, night->dataset) == 0)
        return xformat("%s/report.html", night->dir);
    return xformat("%s/report.%s.html", night->dir, night->tag_name);
}

int report_write_for_run(char **path, const char *dataset_dir, const char *tag, Error *err)
{
    Nights nights = {.tag = tag, .own_run = true};
    char *journal = xformat("%s/" JOURNAL_FILE, dataset_dir);
    int status = nights_add(&nights, journal, err) < 0 ? -1 : nights_require(&nights, journal, err);
    *path = status == 0 ? report_default_path(&nights.items[0]) : NULL;
    if (status == 0)
        status = report_write(&nights.items[0], *path, err);
    nights_free(&nights);
    free(journal);
    return status;
}
