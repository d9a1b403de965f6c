// What the plan's reader refuses and how it says so, what its hash counts, and that what it accepts is safe to run.
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "plan/op.h"
#include "tests/engine/subject.h"

#include <stdlib.h>
#include <string.h>

// One member of a good plan, set to a bad value. `item` is the name of a node, parameter or group; NULL for the plan.
typedef struct {
    const char *model, *item, *member, *value, *words;
} Fault;

#define EMBED "{\"name\": \"e\", \"width\": 32, \"weight\": 1}"
#define HEAD(x) "{\"name\": \"h\", \"op\": \"head_loss\", \"x\": " #x ", \"weight\": 2}"

// clang-format off
static const Fault faults[] = {
    {"embed", NULL, "version", "3", "version is 3"},
    {"embed", NULL, "rows", "3", "a micro-batch of 3 rows of 21 tokens must divide the step's 42 tokens"},
    {"embed", NULL, "rows", "1.5", "use a whole number"},
    {"embed", NULL, "nodes", "[]", "the model is empty"},
    {"embed", NULL, "dropout", "0.1", "'dropout' is not known to this version"},
    {"embed", NULL, "clip", "-1", "clip is -1"},
    {"embed", NULL, "batch_schedule", "1", "training: its batch_schedule is 0.9 at 0; use 1 to 64"},
    {"embed", NULL, "average_schedule", "9", "training: its average is a schedule that does not exist"},
    {"average", NULL, "average_schedule", "3", "training: its average is 1 at 0; use 0 to 0.99999"},
    {"embed", "schedule", "values", "[1]", "group matrices: its momentum reaches 1"},
    {"embed", "schedule", "at", "[0, 1]", "schedule 1: it has 2 places and 1 values"},
    {"embed", "adam", "rule", "{\"text\": \"w\", \"operands\": [{\"name\": \"eps\"}]}", "group adam: eps is 0"},
    {"embed", "adam", "lr", "\"fast\"", "adam: lr is not a number"},
    {"embed", "matrices", "coefficients", "[1, 2]", "Newton-Schulz needs three for each step"},
    {"embed", "embedding", "group", "0", "embedding: it has no optimiser"},
    {"embed", "embedding", "rows", "36", "embed: its table, embedding, is [36, 32]; it must be [37, 32]"},
    {"embed", "embedding", "name", "\"head\"", "head: two parameters have this name"},
    {"embed", "embed", "op", "\"conv\"", "op 'conv' is not known"},
    {"embed", "embed", "width", "12", "embed: width 12 is not supported; use a multiple of 8"},
    {"embed", "embed", "add_to", "1", "embed: it has an input that its op does not take"},
    {"norm", "norm", "x", "2", "norm: its input is not a tensor made before it"},
    {"norm", "norm", "other", "1", "norm: 'other' is not known"},
    {"norm", "mix", "terms", "[{\"x\": 1}]", "norm: its result is never used"},
    {"norm", "mix", "terms", "[]", "mix: it has no terms"},
    {"mix", "a", "group", "3", "a: Muon and orthogonalise() cannot take a [1, 1] tensor"},
    {"linear", "linear", "add_to", "2", "linear: its add_to, wide, has width 40; it must have 32"},
    {"mlps", "mlp0.mlp.up", "rows", "50", "mlp0.mlp: hidden width 50 is not supported; use a multiple of 8"},
    {"mlps", "mlp2.mlp.up", "rows", "40", "mlp2.mlp: hidden width 40 is not supported; use a multiple of 16"},
    {"mlps", "mlp2.mlp", "gated", "0", "y is not an operand"},
    {"attention", "attn", "head_dim", "100", "attn: head_dim 100 is not supported; use 64 or 128"},
    {"attention", "attn", "kv_heads", "3", "attn: it has 4 heads and 3 kv_heads"},
    {"attention", "attn", "rope_base", "0.5", "attn: rope_base is 0.5"},
    {"attention", "attn", "rope_channels", "18", "attn: rope_channels is 18; use an even number up to head_dim, 16"},
    {"attention", "attn", "value_dim", "144", "attn: value_dim 144 is not supported"},
    {"given qkv", "attend_to", "width", "32", "attend_to: its width is 32; its heads give 96"},
    {"attention formulas", "attn.give_v", "x", "1", "attn.give_v: it must follow an attention"},
    {"attention", "attn.gate", "cols", "40", "attn: a gate has 40 inputs; use a multiple of 8 up to 128"},
    {"ngrams", "bigrams", "group", "3", "bigrams: an n-gram table needs a row_rmsprop() or adamw() group"},
    {"ngrams", "bigrams", "ngram", "9", "bigrams: ngram is 9; use a whole number from 0 to 8"},
    {"hashes and signs", "pair", "rows", "79", "pair: each of its 2 hashes needs the same number of rows"},
    {"hashes and signs", "pair", "cols", "8", "its table, pair, has width 16; it must have 32"},
    {"embed", "embedding", "signs", "1", "embedding: it has an option that its kind of table does not take"},
    {"places and matches", "place", "bucket", "0", "place: its buckets have 0 tokens"},
    {"places and matches", "next", "rows", "37", "next: it has 37 rows; it needs one for each token and one for no match"},
    {"places and matches", "next", "shortest", "3", "next: it matches from 2 tokens down to 3"},
    {"places and matches", "distance", "reach", "1", "distance: it has 4 buckets that reach 1 tokens"},
    {"embed", NULL, "nodes", "[" EMBED "]", "nothing is scored"},
    {"embed", NULL, "nodes", "[" EMBED "," HEAD(1) "," HEAD(1) "]", "a model has one head_loss"},
    {"embed", NULL, "nodes", "[" EMBED "," HEAD(1) "," HEAD(2) "]", "it reads h, but a loss makes no tensor"},
    {"tied head", "head", "extra", "1", "an extra head needs an objective"},
    {"tied head", "head", "on_logits", "{\"text\": \"z + 99 * target\"}", "at \"target"},
    {"tied head", "head", "on_logits", "{\"text\": \"z - loss\"}", "at \"loss"},
    {"tied head", "head", "on_logits", "{\"text\": \"prev(z)\"}", "there is no function prev() here"},
    {"tied head", "embedding", "ngram", "2", "head: its matrix, embedding, is an n-gram table"},
    {"gates", "skip.weight", "rows", "3", "skip: its gate, skip.weight, is [3, 8]; it must be [4, 8]"},
    {"gains", "alone", "cols", "16", "times: operand gain: it has 16 values, and the formula 32 channels"},
};
// clang-format on

static cJSON *json_of(const char *model)
{
    Plan *plan = zoo_plan(model, SEQ);
    cJSON *json = cJSON_Parse(plan->text);
    plan_free(plan);
    return json;
}

static cJSON *find_item(cJSON *plan, const char *name)
{
    for (cJSON *list = plan->child; name && list; list = list->next)
        for (cJSON *item = list->child; item; item = item->next)
            if (strcmp(json_string(item, "name", ""), name) == 0)
                return item;
    assert_null(name);
    return plan;
}

static void set_member(cJSON *item, const char *member, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(item, member);
    cJSON_AddItemToObject(item, member, value);
}

// Takes the JSON.
static int parse(Plan **out, cJSON *json, Error *err)
{
    char *text = cJSON_Print(json);
    int status = plan_parse(out, text, strlen(text), err);
    free(text);
    cJSON_Delete(json);
    return status;
}

static int parse_with(Plan **out, const Fault *change, Error *err)
{
    cJSON *json = json_of(change->model);
    set_member(find_item(json, change->item), change->member, cJSON_Parse(change->value));
    return parse(out, json, err);
}

TEST(a_refusal_names_the_place_and_the_value)
{
    for (const Fault *fault = faults; fault < faults + COUNT_OF(faults); fault++) {
        Error err = {"it was accepted"};
        Plan *plan = NULL;
        parse_with(&plan, fault, &err);
        assert_contains(err.message, fault->words);
        assert_null(plan);
    }
}

static bool keeps_hash(const char *item, const char *member, const char *value)
{
    Error err;
    Plan *plan = zoo_plan("attention", SEQ), *changed = NULL;
    assert_ok(parse_with(&changed, &(Fault){"attention", item, member, .value = value}, &err));
    bool same = strcmp(plan->hash.hex, changed->hash.hex) == 0;
    plan_free(plan);
    plan_free(changed);
    return same;
}

TEST(the_hash_counts_what_is_computed_and_no_more)
{
    assert_true(keeps_hash("attn", "heads", "4.0"));
    assert_true(keeps_hash("attn", "value_dim", "0"));
    assert_true(keeps_hash("attn", "name", "\"other\""));
    assert_false(keeps_hash("attn.q", "name", "\"other\""));
    assert_false(keeps_hash("attn", "qk_scale", "1.5"));
    assert_false(keeps_hash("attn", "rope_channels", "8"));
    assert_false(keeps_hash(NULL, "clip", "1"));
}

static const char *any_member(const cJSON *node, Random *random)
{
    const Op *const *op = op_table;
    while (strcmp((*op)->name, json_string(node, "op", "")) != 0)
        op++;
    size_t count = 0;
    while ((*op)->members && (*op)->members[count].key)
        count++;
    size_t chosen = random_below(random, count + 2);
    return chosen < count ? (*op)->members[chosen].key : chosen == count ? "x" : "add_to";
}

// model.c can print any plan. Under the sanitisers, this shows that the checks leave the kernels nothing to trip on.
TEST(a_plan_that_passes_can_be_run)
{
    Random random = {1};
    int accepted = 0;
    for (const char *const *model = zoo_models(); *model; model++) {
        cJSON *original = json_of(*model);
        for (int i = 0; i < 40; i++) {
            cJSON *json = cJSON_Duplicate(original, true), *nodes = cJSON_GetObjectItem(json, "nodes");
            cJSON *node = cJSON_GetArrayItem(nodes, random_below(&random, cJSON_GetArraySize(nodes)));
            int value = random_below(&random, 4) ? (int)random_below(&random, 6) : 16 << random_below(&random, 9);
            set_member(node, any_member(node, &random), cJSON_CreateNumber(value));
            Plan *plan = NULL;
            if (parse(&plan, json, &(Error){0}) < 0)
                continue;
            Subject s = subject_open(plan, cpu_backend(), false);
            assert_true(plan_flops_per_token(plan) > 0 && subject_train(&s) == subject_evaluate(&s));
            subject_update(&s, 0);
            subject_close(&s);
            plan_free(plan);
            accepted++;
        }
        cJSON_Delete(original);
    }
    assert_in_range(accepted, 100, 600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_names_the_place_and_the_value),
        cmocka_unit_test(the_hash_counts_what_is_computed_and_no_more),
        cmocka_unit_test(a_plan_that_passes_can_be_run),
    };
    return cmocka_run_group_tests(tests, zoo_open, zoo_close);
}
