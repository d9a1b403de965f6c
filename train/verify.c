#include "train/verify.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "base/text.h"
#include "plan/compile.h"
#include "train/instance.h"
#include "train/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Safetensors file;
    int steps, rows, seq, depth, vocab;
    int32_t *tokens; // [steps][rows][seq + 1]
    Plan *plan;
    Instance instance;
    Check *checks;
} Case;

// The file has the PyTorch original's names. It keeps the layers' scalars together, as one vector of each kind.
typedef struct {
    char name[128];
    int64_t offset, total; // the parameter's place in that tensor, and the tensor's size
} Place;

static Place place_of(const Case *test, int id)
{
    static const struct {
        const char *ours, *before, *after; // with no `after`, a vector over the layers
    } names[] = {
        {"resid", "resid_lambdas", NULL},
        {"skip", "x0_lambdas", NULL},
        {"values", "value_embeds.", ".weight"},
        {"attn.q", "transformer.h.", ".attn.c_q.weight"},
        {"attn.k", "transformer.h.", ".attn.c_k.weight"},
        {"attn.v", "transformer.h.", ".attn.c_v.weight"},
        {"attn.out", "transformer.h.", ".attn.c_proj.weight"},
        {"attn.gate", "transformer.h.", ".attn.ve_gate.weight"},
        {"mlp.up", "transformer.h.", ".mlp.c_fc.weight"},
        {"mlp.down", "transformer.h.", ".mlp.c_proj.weight"},
    };
    const PlanParam *param = &test->plan->params[id];
    Place place = {.total = (int64_t)param->rows * param->cols};
    snprintf(place.name, sizeof place.name, "%s",
             strcmp(param->name, "embedding") == 0 ? "transformer.wte.weight"
             : strcmp(param->name, "head") == 0    ? "lm_head.weight"
                                                   : param->name);
    if (!text_starts_with(param->name, "block"))
        return place;
    char *dot = NULL;
    long layer = strtol(param->name + strlen("block"), &dot, 10);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(dot + 1, names[i].ours) != 0)
            continue;
        if (names[i].after) {
            snprintf(place.name, sizeof place.name, "%s%ld%s", names[i].before, layer, names[i].after);
        } else {
            place = (Place){.offset = layer, .total = test->depth};
            snprintf(place.name, sizeof place.name, "%s", names[i].before);
        }
    }
    return place;
}

// The caller frees *out, also on failure.
static int read_expected(float **out, const Case *test, const char *prefix, const char *name, int64_t count, Error *err)
{
    char *full = xformat("%s%s", prefix, name);
    *out = xcalloc((size_t)count, sizeof **out);
    int status = safetensors_read_floats(*out, count, &test->file, full, err);
    free(full);
    return status;
}

static int read_size(int *out, const Case *test, const char *key, Error *err)
{
    const char *text = json_string(test->file.metadata, key, "");
    int64_t value = 0;
    if (!text_to_int(&value, text) || value < 1 || value > 65536)
        return fail(err,
                    "its metadata has '%s' for %s; a case gives depth, width, heads, kv_heads, vocab and seq as "
                    "numbers from 1 to 65536",
                    text, key);
    *out = (int)value;
    return 0;
}

static int read_tokens(Case *test, Error *err)
{
    if (read_size(&test->seq, test, "seq", err) < 0 || read_size(&test->vocab, test, "vocab", err) < 0)
        return -1;
    const StoredTensor *tokens = safetensors_find(&test->file, "tokens");
    if (!tokens || strcmp(tokens->dtype, "I32") != 0 || tokens->rank != 3 || tokens->shape[2] != test->seq + 1 ||
        tokens->count < 1 || tokens->count > 1 << 24)
        return fail(err, "it needs a tensor `tokens` of I32 [steps, rows, %d], with at most 2^24 values",
                    test->seq + 1);
    test->steps = (int)tokens->shape[0];
    test->rows = (int)tokens->shape[1];
    test->tokens = memcpy(xmalloc(tokens->bytes), tokens->data, tokens->bytes);
    for (int i = 0; i < tokens->count; i++)
        if (test->tokens[i] < 0 || test->tokens[i] >= test->vocab)
            return fail(err, "token number %d is %d; use 0 to %d", i, test->tokens[i], test->vocab - 1);
    return 0;
}

static int compile_case(Case *test, const Hardware *hardware, Error *err)
{
    int width = 0, heads = 0, kv_heads = 0;
    if (read_size(&test->depth, test, "depth", err) < 0 || read_size(&width, test, "width", err) < 0 ||
        read_size(&heads, test, "heads", err) < 0 || read_size(&kv_heads, test, "kv_heads", err) < 0)
        return -1;
    if (width % heads || heads % kv_heads)
        return fail(err, "its %d heads must divide its width, %d, and be a multiple of its %d kv_heads", heads, width,
                    kv_heads);
    const struct {
        const char *name;
        int value;
    } values[] = {{"DEPTH", test->depth},
                  {"ASPECT_RATIO", width / test->depth},
                  {"HEAD_DIM", width / heads},
                  {"KV_GROUP", heads / kv_heads},
                  {"DEVICE_BATCH_SIZE", test->rows},
                  {"TOTAL_BATCH_SIZE", test->rows * test->seq}};
    Source source = source_builtin();
    int status = source_set(&source, "WINDOW_PATTERN", json_string(test->file.metadata, "window_pattern", ""), err);
    for (size_t i = 0; i < COUNT_OF(values) && status == 0; i++)
        status = source_set_whole(&source, values[i].name, values[i].value, err);
    if (status == 0)
        status = source_compile(&test->plan, &source,
                                &(CompileOptions){test->seq, test->vocab, SANDBOX_IF_AVAILABLE, hardware}, err);
    source_free(&source);
    return status;
}

// A tensor that the model lacks would otherwise go unchecked.
static int check_all_used(const Case *test, Error *err)
{
    for (size_t i = 0; i < test->file.count; i++) {
        const char *name = test->file.tensors[i].name, *dot = strchr(name, '.');
        bool used = !dot;
        for (int id = 1; id <= test->plan->param_count && !used; id++) {
            Place place = place_of(test, id);
            used = strcmp(place.name, dot + 1) == 0;
        }
        if (!used)
            return fail(err, "tensor %s is no part of the model that the metadata describes", name);
    }
    return 0;
}

static int load_weights(Case *test, Error *err)
{
    int status = 0;
    for (int id = 1; id <= test->plan->param_count && status == 0; id++) {
        Place place = place_of(test, id);
        float *values = NULL;
        status = read_expected(&values, test, "init.", place.name, place.total, err);
        if (status == 0)
            status = engine_write(test->instance.engine, id, TENSOR_WEIGHT, values + place.offset, err);
        free(values);
    }
    return status;
}

// With an `origin`, what is compared is the change from it.
static int compare(Case *test, CheckKind kind, const char *prefix, const Place *place, const float *got,
                   const float *origin, Error *err)
{
    float *want = NULL;
    int status = read_expected(&want, test, prefix, place->name, place->total, err);
    double error = relative_error(got, want, origin, (size_t)place->total);
    free(want);
    Check *check = &test->checks[kind];
    if (error >= check->error) {
        check->error = error;
        snprintf(check->worst, sizeof check->worst, "%s%s", prefix, place->name);
    }
    return status;
}

// Gathers the parameters that make up the file's tensor at `place`, and compares it.
static int compare_tensor(Case *test, const Place *place, TensorKind kind, Error *err)
{
    float *got = xcalloc((size_t)place->total, sizeof *got), *origin = NULL;
    int status = kind == TENSOR_WEIGHT ? read_expected(&origin, test, "init.", place->name, place->total, err) : 0;
    for (int id = 1; id <= test->plan->param_count && status == 0; id++) {
        Place part = place_of(test, id);
        if (strcmp(part.name, place->name) == 0)
            status = engine_read(test->instance.engine, id, kind, got + part.offset, err);
    }
    if (status == 0)
        status =
            compare(test, origin ? CHECK_UPDATE : CHECK_GRADIENT, origin ? "after." : "grad.", place, got, origin, err);
    free(got);
    free(origin);
    return status;
}

static int compare_parameters(Case *test, TensorKind kind, Error *err)
{
    for (int id = 1; id <= test->plan->param_count; id++) {
        Place place = place_of(test, id);
        if (place.offset == 0 && compare_tensor(test, &place, kind, err) < 0)
            return -1;
    }
    return 0;
}

static int run_step(Case *test, int step, float *mean_loss, Error *err)
{
    Engine *engine = test->instance.engine;
    int count = test->rows * test->seq;
    const float *losses = NULL;
    if (engine_train(engine, test->tokens + (size_t)step * (size_t)(count + test->rows), err) < 0 ||
        engine_losses(engine, &losses, err) < 0)
        return -1;
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += losses[i];
    *mean_loss = (float)(sum / count);
    if (step == 0 && (compare(test, CHECK_TOKEN_LOSS, "", &(Place){"token_loss", 0, count}, losses, NULL, err) < 0 ||
                      compare_parameters(test, TENSOR_GRADIENT, err) < 0))
        return -1;
    return engine_update(engine, step, 0, err);
}

static int run_case(Case *test, const Hardware *hardware, Error *err)
{
    if (read_tokens(test, err) < 0 || compile_case(test, hardware, err) < 0 || check_all_used(test, err) < 0 ||
        instance_open(&test->instance, test->plan, hardware, (InstanceOptions){0}, err) < 0 ||
        load_weights(test, err) < 0)
        return -1;
    float *losses = xcalloc((size_t)test->steps, sizeof *losses);
    int status = 0;
    for (int step = 0; step < test->steps && status == 0; step++)
        status = run_step(test, step, &losses[step], err);
    if (status == 0)
        status = compare(test, CHECK_LOSS, "", &(Place){"loss", 0, test->steps}, losses, NULL, err);
    free(losses);
    return status < 0 ? -1 : compare_parameters(test, TENSOR_WEIGHT, err);
}

int verify_case(Check checks[CHECK_COUNT], const char *path, const Hardware *hardware, Error *err)
{
    bool is_fp32 = hardware->tier == TIER_CPU;
    checks[CHECK_TOKEN_LOSS] = (Check){.name = "token_loss", .bound = is_fp32 ? 1e-5 : CARD_TOKEN_LOSS_BOUND};
    checks[CHECK_GRADIENT] = (Check){.name = "grad", .bound = is_fp32 ? 1e-4 : CARD_GRADIENT_BOUND};
    checks[CHECK_LOSS] = (Check){.name = "loss", .bound = is_fp32 ? 1e-4 : 0.01};
    checks[CHECK_UPDATE] = (Check){.name = "update", .bound = is_fp32 ? 0.02 : 0.4};
    Mapping bytes;
    if (file_map(&bytes, path, err) < 0)
        return -1;
    Case test = {.checks = checks};
    int status = 0;
    if (safetensors_parse(&test.file, bytes.data, bytes.size, err) < 0 || run_case(&test, hardware, err) < 0)
        status = fail_within(err, "%s", path);
    instance_close(&test.instance);
    plan_free(test.plan);
    free(test.tokens);
    safetensors_free(&test.file);
    file_unmap(&bytes);
    return status;
}
