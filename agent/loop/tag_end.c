#include "agent/loop/tag_end.h"

#include "agent/judge/final_check.h"
#include "records/best_model.h"
#include "records/conditions.h"
#include "records/tag_refs.h"

void tag_say_results(TagStore *store, const char *ending)
{
    const Tag *tag = store_tag(store);
    Activity *activity = &store->activity;
    activity_say(activity, "%s: %d experiment%s, %d kept, %d discarded, %d crashed", ending, tag->judged,
                 tag->judged == 1 ? "" : "s", tag->kept, tag->discarded, tag->crashes);
    if (tag->spend.requests > 0)
        activity_say(activity, "LLM: %lld request%s, %lld tokens in, %lld out, $%.2f", (long long)tag->spend.requests,
                     tag->spend.requests == 1 ? "" : "s", (long long)tag->spend.input_tokens,
                     (long long)tag->spend.output_tokens, tag->spend.dollars);
    if (tag->best < 0)
        return;
    bool on_branch = refs_branch_is_at_best(store);
    Headline scores = headline_of(&store->journal, tag);
    char baseline[48] = "";
    if (scores.baseline > 0)
        snprintf(baseline, sizeof baseline, " (baseline %.6f)", scores.baseline);
    activity_say(activity, "best: exp%d, val_bpb %.6f%s, %s%s", tag->best, scores.best, baseline,
                 on_branch ? "on the branch autoresearch/" : "at the commit ",
                 on_branch ? tag->name : store_experiment(store, tag->best)->commit.hex);
    Error missing;
    if (best_model_check(&store->journal, tag, &missing) < 0)
        activity_say(activity, "warning: %s", missing.message);
    Buffer final = {0};
    final_describe(&final, &tag->final);
    if (tag->final.seeds > 0 && tag->final.winner == tag->best)
        activity_say(activity, "%s", final.data);
    buffer_free(&final);
}
