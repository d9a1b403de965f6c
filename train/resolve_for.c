#include "train/resolve.h"

#include "data/packer.h"
#include "prepare/prepare.h"

#include <math.h>

// It errs on the high side: tables lose more by a little repeated text than they gain without it.
static double expected_tokens(const Plan *plan, const Hardware *hardware, const Protocol *protocol)
{
    if (protocol->steps)
        return (double)protocol->steps * plan->tokens_per_step;
    double flops_a_processor = hardware->tier == TIER_CPU ? 2e11 : 5e12;
    double peak = hardware->peak_flops > 0 ? hardware->peak_flops : flops_a_processor * hardware->processors;
    double share = plan->fp8 ? 0.7 : 0.6;
    return protocol->budget_seconds * fmax(protocol->ranks, 1) * share * peak / plan_flops_per_token(plan);
}

static double tokens_in_a_pass(const Dataset *dataset)
{
    const DatasetInfo *info = dataset_info(dataset);
    Shard first;
    bool crops = info->published && dataset_shard(&first, dataset, SPLIT_TRAIN, 0, &(Error){0}) == 0;
    return (double)info->tokens[SPLIT_TRAIN] * (crops ? packer_best_fit_share(&first) : 1);
}

// A micro-batch can shrink when training starts. Tables cannot, so they must leave what others hold.
static int resolve_in_what_is_left(Plan **out, Source *source, CompileOptions options, int64_t taken, Error *err)
{
    Hardware left = *options.hardware;
    left.memory_bytes -= taken;
    options.hardware = &left;
    if (source_resolve(out, source, &options, err) == 0)
        return 0;
    return taken ? fail_within(err, "other programs hold %.1f GiB of the card", (double)taken / 0x1p30) : -1;
}

int source_resolve_for(Plan **out, Buffer *note, Source *source, const CompileOptions *options,
                       const Protocol *protocol, const Dataset *dataset, Error *err)
{
    Settings before = {0};
    if (source_settings(&before, source, err) < 0)
        return -1;
    int64_t taken = settings_is_auto(&before, "TABLE_PERCENT") ? options->hardware->taken_bytes : 0;
    bool may_drop_tables = settings_is_auto(&before, "NGRAM_TABLES");
    settings_free(&before);

    Source resolved = source_copy(source);
    Plan *plan = NULL;
    int status = resolve_in_what_is_left(&plan, &resolved, *options, taken, err);
    double wanted = status == 0 && may_drop_tables ? expected_tokens(plan, options->hardware, protocol) : 0;
    double stock = wanted > 0 ? tokens_in_a_pass(dataset) : 0;
    if (status < 0 || (wanted > stock && source_rebuild_with(&plan, &resolved, "NGRAM_TABLES", 0, options, err) < 0)) {
        source_free(&resolved);
        return -1;
    }
    if (wanted > stock)
        buffer_printf(note,
                      "the n-gram tables are left out: a training may take %.3gM tokens, %s has %.3gM, and on "
                      "repeated text they memorise and do harm. Add text, or --set NGRAM_TABLES=1 keeps them",
                      wanted / 1e6, protocol->dataset, stock / 1e6);
    else if (taken)
        buffer_printf(note, "other programs hold %.1f GiB of the card, so the n-gram tables are fitted to the rest",
                      (double)taken / 0x1p30);
    source_free(source);
    *source = resolved;
    *out = plan;
    return 0;
}

int best_auto_values(Settings *out, const Hardware *hardware, Error *err)
{
    CompileOptions options = {protocol_default(hardware).seq, DEFAULT_VOCAB, SANDBOX_IF_AVAILABLE, hardware};
    Source source = {0};
    Settings before = {0};
    Plan *plan = NULL;
    int status = -1;
    *out = (Settings){0};
    if (source_apply_preset(&source, "best", err) == 0 && source_settings(&before, &source, err) == 0 &&
        source_resolve(&plan, &source, &options, err) == 0)
        status = source_settings(out, &source, err);
    size_t kept = 0;
    for (size_t i = 0; i < out->count; i++)
        if (settings_is_auto(&before, out->items[i].name))
            out->items[kept++] = out->items[i];
    out->count = kept;
    plan_free(plan);
    settings_free(&before);
    source_free(&source);
    return status;
}

int source_best_for(Source *source, const Hardware *hardware, Error *err)
{
    Settings values;
    int status = best_auto_values(&values, hardware, err);
    settings_free(&values);
    return status < 0 ? -1 : source_apply_preset(source, "best", err);
}
