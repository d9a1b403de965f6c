// What the night taught: the notebook's beliefs, and what each keep is worth.
#include "agent/tools/ablation.h"
#include "base/memory.h"
#include "records/notebook.h"
#include "report/html/report.h"
#include "report/night/format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void add_notebook(Page *page, const Night *night)
{
    char *path = xformat("%s/../" NOTEBOOK_FILE, night->dir), *text = NULL;
    Error err;
    if (notebook_read(&text, path, &err) < 0) {
        page_add(page, "<p class=\"note\">The notebook cannot be read: %s</p>\n", err.message);
    } else if (*text && strcmp(text, notebook_blank) != 0) {
        Buffer shown = {0};
        notebook_append_bounded(&shown, text);
        page_add(page, "<section class=\"card\" id=\"learned\"><h2>What was learned</h2><p class=\"note\">The lab's "
                       "notebook, as it stands. These are the researcher's beliefs, not measurements, and they may "
                       "come from other nights.</p>\n<pre class=\"prose\">");
        for (char *rest = shown.data, *line; (line = strsep(&rest, "\n"));)
            page_add(page, "%s\n", line);
        page_add(page, "</pre></section>\n");
        buffer_free(&shown);
    }
    free(text);
    free(path);
}

static const Probe *find_ablation(const Night *night, int keep)
{
    return queue_find_probe(night->tag, ablation_request(night->journal, night->tag, night->tag->best, keep).id);
}

static const char *finding(Worth worth)
{
    if (!worth.measured)
        return worth.why_not;
    if (worth.reach == 0)
        return "the noise is not known";
    return worth.worth > worth.reach ? "helps" : worth.worth < -worth.reach ? "hurts" : "within noise";
}

static void add_worth(Page *page, const Night *night)
{
    int count = 0, *keeps = ablation_keeps(&count, night->journal, night->tag->best);
    const Probe *with = count > 0 ? find_ablation(night, 0) : NULL;
    if (with) {
        page_add(page, "<section class=\"card\" id=\"worth\"><h2>What each kept change is worth</h2><p class=\"note\">"
                       "How much higher val_bpb is when the winner is trained without it, on one fresh seed. The "
                       "interval is 95 in a hundred, from the noise between seeds. Worths need not add up.</p>\n");
        page_begin_table(page, "ablations", "#Exp|Change|#Worth|#Give or take|Finding");
        for (int i = 0; i < count; i++) {
            Worth worth = ablation_worth(night->journal, night->tag, find_ablation(night, keeps[i]), with);
            double value = worth.measured ? worth.worth : NAN, reach = worth.reach > 0 ? worth.reach : NAN;
            page_add(page, "<tr><td class=\"n\" data-v=\"%d\">exp%d</td><td class=\"text\">%s</td>", keeps[i], keeps[i],
                     night->journal->experiments[keeps[i]].description);
            page_add_number(page, value, format_change(value).text);
            page_add_number(page, reach, format_score(reach).text);
            page_add(page, "<td class=\"text\">%s</td></tr>\n", finding(worth));
        }
        page_end_table(page);
        page_add(page, "</section>\n");
    } else if (count > 1) {
        page_add(page, "<p class=\"note\" id=\"worth\">What each kept change is worth in the winner has not been "
                       "measured. <code>autoresearch ablate</code> does that.</p>\n");
    }
    free(keeps);
}

void report_add_learned(Page *page, const Night *night)
{
    if (!night->tag)
        return;
    add_notebook(page, night);
    add_worth(page, night);
}
