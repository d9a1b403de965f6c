// Fits a source to the hardware: the values of AUTO, the CPU's search ranges, and whether the plan's memory is there.
#include "train/resolve.h"

#include "base/memory.h"
#include "data/packer.h"
#include "plan/phases.h"
#include "prepare/prepare.h"
#include "train/instance.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static int largest_micro_batch(const Plan *plan, const Hardware *hardware)
{
    return rows_that_fit(plan, hardware, plan->tokens_per_step / plan->seq, (EngineOptions){0});
}

static bool lacks_fp8(const Hardware *hardware)
{
    return hardware->capability && !backend_has_fp8(hardware->capability);
}

static int check_fit(const Plan *plan, const Hardware *hardware, Error *err)
{
    for (int phase = 0; phase <= plan->earlier_count; phase++)
        if (plan_phase(plan, phase)->fp8 && lacks_fp8(hardware))
            return fail(err, "FP8 needs an Ada, Hopper or Blackwell card, and this is %s; set FP8 to 0",
                        hardware->chip);
    if (largest_micro_batch(plan, hardware))
        return 0;
    EngineOptions one_row = {.rows = 1};
    size_t needed = engine_planned_bytes(plan, hardware_backend(hardware), (BackendOptions){0}, one_row);
    return fail(err,
                "the model (%.1fM parameters) does not fit: it needs %.0f MB, and %s has %.0f MB to give; not even one "
                "row fits, so lower DEPTH, ASPECT_RATIO or the size of its tables",
                (double)plan_parameters(plan) / 1e6, (double)needed / 0x1p20, hardware->chip,
                usable_bytes(hardware) / 0x1p20);
}

// Takes the plan, and hands it on if it fits.
static int accept_plan(Plan **out, Plan *plan, const Hardware *hardware, Error *err)
{
    if (hardware && check_fit(plan, hardware, err) < 0) {
        plan_free(plan);
        return -1;
    }
    *out = plan;
    return 0;
}

static int refuse_auto(const Source *source, const char *reason, Error *err)
{
    Settings settings;
    int status = source_settings(&settings, source, err);
    for (size_t i = 0; i < settings.count && status == 0; i++)
        if (settings.items[i].kind == VALUE_AUTO)
            status = fail(err, SOURCE_CONFIG_PATH ":%d: %s is AUTO, %s; give it a number", settings.items[i].line,
                          settings.items[i].name, reason);
    settings_free(&settings);
    return status;
}

int source_compile(Plan **out, const Source *source, const CompileOptions *options, Error *err)
{
    Plan *plan = NULL;
    if (refuse_auto(source, "which only a run's first source may use", err) < 0 ||
        source_build_plan(&plan, source, options, err) < 0)
        return -1;
    return accept_plan(out, plan, options->hardware, err);
}

// Of a step, on this hardware, unless the source says otherwise.
static int usual_rows(const CompileOptions *options)
{
    int tokens = tier_defaults(options->hardware->tier)->tokens_per_step;
    return tokens > options->seq ? tokens / options->seq : 1;
}

// The setting's value if its range is still the built-in one, else 0.
static int value_in_builtin_range(const Source *source, const char *name)
{
    Source builtin = source_builtin();
    Settings shipped = {0}, present = {0};
    Error ignored;
    int value = 0;
    if (source_settings(&shipped, &builtin, &ignored) == 0 && source_settings(&present, source, &ignored) == 0) {
        const Setting *first = settings_find(&shipped, name), *now = settings_find(&present, name);
        const char *range = builtin.config + first->range_at;
        if (now && now->range_at && now->kind == VALUE_NUMBER && now->number >= 1 && now->number <= INT_MAX &&
            strncmp(source->config + now->range_at, range, strcspn(range, "]") + 1) == 0)
            value = (int)now->number;
    }
    settings_free(&shipped);
    settings_free(&present);
    source_free(&builtin);
    return value;
}

static void narrow_whole_range(Source *source, const char *name, int low, int high)
{
    int value = value_in_builtin_range(source, name);
    if (!value)
        return;
    char *range = xformat("%d..%d", value < low ? value : low, value > high ? value : high);
    source_set_range(source, name, range);
    free(range);
}

// From a quarter of the usual step to four times it, with the value in its place among them.
static void narrow_batch_range(Source *source, int rows, int seq)
{
    int value = value_in_builtin_range(source, "TOTAL_BATCH_SIZE"), last = 0;
    if (!value)
        return;
    Buffer choices = {0};
    for (int quarters = 1; quarters <= 16; quarters *= 2) {
        if (rows * quarters % 4)
            continue;
        int tokens = rows * quarters / 4 * seq;
        if (last < value && value < tokens)
            buffer_printf(&choices, "|%d", value);
        buffer_printf(&choices, "|%d", tokens);
        last = tokens;
    }
    if (value > last)
        buffer_printf(&choices, "|%d", value);
    source_set_range(source, "TOTAL_BATCH_SIZE", buffer_text(&choices) + 1);
    buffer_free(&choices);
}

// The built-in ranges suit a card. On the CPU they would have the optimiser try steps of a minute each.
static void narrow_ranges(Source *source, const CompileOptions *options)
{
    narrow_whole_range(source, "DEPTH", 1, 4);
    narrow_whole_range(source, "ASPECT_RATIO", 16, 64);
    narrow_batch_range(source, usual_rows(options), options->seq);
}

static int fill_auto(Source *source, const Settings *before, const CompileOptions *options, Error *err)
{
    const TierDefaults *tier = tier_defaults(options->hardware->tier);
    const struct {
        const char *name;
        int value;
    } values[] = {{"DEPTH", tier->depth},
                  {"ASPECT_RATIO", tier->aspect_ratio},
                  {"WIDTH", tier->width},
                  {"HEAD_DIM", tier->head_dim},
                  {"TOTAL_BATCH_SIZE", usual_rows(options) * options->seq},
                  {"DEVICE_BATCH_SIZE", tier->device_batch_rows},
                  {"FP8", backend_has_own_kernels(options->hardware->capability)}, // where it is known to be faster
                  {"NGRAM_TABLES", 1},
                  {"TABLE_PERCENT", 1}};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (settings_is_auto(before, values[i].name) &&
            source_set_whole(source, values[i].name, values[i].value, err) < 0)
            return -1;
    if (options->hardware->tier == TIER_CPU)
        narrow_ranges(source, options);
    return refuse_auto(source,
                       "which only DEPTH, ASPECT_RATIO, WIDTH, HEAD_DIM, FP8, NGRAM_TABLES, TABLE_PERCENT and the two "
                       "batch sizes can be",
                       err);
}

static int rebuild_with(Plan **plan, Source *source, const char *name, int value, const CompileOptions *options,
                        Error *err)
{
    plan_free(*plan);
    *plan = NULL;
    return source_set_whole(source, name, value, err) < 0 ? -1 : source_build_plan(plan, source, options, err);
}

static double planned_bytes(const Plan *plan, const Hardware *hardware)
{
    return (double)engine_planned_bytes(plan, hardware_backend(hardware), (BackendOptions){0}, (EngineOptions){0});
}

// Tables that are still to grow get 70% of the card, but never what the least micro-batch that keeps a card
// busy needs.
static int fitting_rows(const Plan *plan, const Hardware *hardware, bool tables_grow)
{
    enum { BUSY_TOKENS = 16384 };
    if (!tables_grow)
        return largest_micro_batch(plan, hardware);
    Hardware rest = *hardware;
    rest.memory_bytes = rest.memory_bytes * 3 / 10;
    EngineOptions busy = {.rows = MIN(MAX(BUSY_TOKENS / plan->seq, 1), plan_most_rows(plan))};
    int in_the_rest = largest_micro_batch(plan, &rest);
    return in_the_rest >= busy.rows ? in_the_rest
                                    : rows_that_fit(plan, hardware, plan->tokens_per_step / plan->seq, busy);
}

// From 1 to the most that fits. Memory is nearly a straight line in it, so each try comes close.
static int grow_tables(Plan **plan, Source *source, const CompileOptions *options, Error *err)
{
    double least = planned_bytes(*plan, options->hardware), room = usable_bytes(options->hardware) - least;
    for (int percent = 100; room > 0;) {
        if (rebuild_with(plan, source, "TABLE_PERCENT", percent, options, err) < 0)
            return -1;
        double more = planned_bytes(*plan, options->hardware) - least;
        if (more <= room)
            break;
        percent = 1 + (int)((percent - 1) * room / more);
    }
    return 0;
}

int source_resolve(Plan **out, Source *source, const CompileOptions *options, Error *err)
{
    Settings before = {0};
    Source resolved = source_copy(source);
    Plan *plan = NULL;
    int status = -1;
    if (source_settings(&before, source, err) < 0 || fill_auto(&resolved, &before, options, err) < 0 ||
        source_build_plan(&plan, &resolved, options, err) < 0)
        goto done;

    bool tables_grow = settings_is_auto(&before, "TABLE_PERCENT") && options->hardware->tier != TIER_CPU;
    int rows = settings_is_auto(&before, "DEVICE_BATCH_SIZE") ? fitting_rows(plan, options->hardware, tables_grow) : 0;
    if (rows && rows < plan_most_rows(plan) &&
        rebuild_with(&plan, &resolved, "DEVICE_BATCH_SIZE", rows, options, err) < 0)
        goto done;
    if (tables_grow && grow_tables(&plan, &resolved, options, err) < 0)
        goto done;
    if (accept_plan(out, plan, options->hardware, err) < 0)
        goto done;

    source_free(source);
    *source = resolved;
    resolved = (Source){0};
    status = 0;
done:
    source_free(&resolved);
    settings_free(&before);
    return status;
}

// ---- What depends on the budget and the text ----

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
    if (status < 0 || (wanted > stock && rebuild_with(&plan, &resolved, "NGRAM_TABLES", 0, options, err) < 0)) {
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
