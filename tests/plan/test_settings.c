#include "base/memory.h"
#include "tests/support/builtin.h"
#include "tests/support/check.h"
#include "train/instance.h"
#include "train/resolve.h"

#include <math.h>
#include <stdlib.h>

static Source with_config(const char *text)
{
    return (Source){xstrdup(text), xstrdup("")};
}

static void assert_value(const Source *source, const char *name, const char *value)
{
    Error err;
    Settings settings;
    assert_ok(source_settings(&settings, source, &err));
    assert_non_null(settings_find(&settings, name));
    assert_string_equal(settings_find(&settings, name)->value, value);
    settings_free(&settings);
}

TEST(lists_values_comments_and_ranges)
{
    Error err;
    Source source = with_config("#define A 0.04 // a rate [1e-3..0.1 log]\n"
                                "  #  define\tB AUTO//[4..16]\r\n"
                                "#define C \"x//y\" // pattern [\"x//y\" | \"SSL\"]\n"
                                "#define D -2.5f /* plain */\n"
                                "#define E 3 // of [tokens, channels]\n"
                                "#define SHIFTED (1 << 3)\n#define HALF 1 / 2\n#define CALL(x) 1\n#define OCTAL 010\n"
                                "/*\n#define HIDDEN 1\n*/\n// joined \\\n#define JOINED 1\n");
    Settings settings;
    assert_ok(source_settings(&settings, &source, &err));
    assert_int_equal(settings.count, 5);
    const Setting *s = settings.items;
    assert_true(s[0].number == 0.04 && s[0].range == RANGE_REAL && s[0].logarithmic && s[0].low == 1e-3 &&
                s[0].high == 0.1);
    assert_string_equal(s[0].comment, "a rate");
    assert_true(s[1].kind == VALUE_AUTO && s[1].range == RANGE_WHOLE && s[1].line == 2 && s[1].high == 16);
    assert_true(s[2].kind == VALUE_STRING && s[2].choice_count == 2);
    assert_string_equal(s[2].choices[1], "\"SSL\"");
    assert_true(s[3].number == -2.5 && s[4].range == RANGE_NONE);
    settings_free(&settings);
    source_free(&source);
}

TEST(a_bad_line_is_named)
{
    static const char *const cases[][2] = {
        {"\n#define A 1 // [9..2]", "train/config.h:2: A: [9..2] is not a range"},
        {"#define A 1 // [0..1 log]", "cannot start at 0"},
        {"#define A 1 // [1|x]", "the choice 'x' is not a number"},
        {"#define A \"s\" // [1..2]", "is not a range"},
        {"#define A 1\n#define A 2", "train/config.h:2: A is already defined on line 1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error err;
        Settings settings;
        Source source = with_config(cases[i][0]);
        assert_fails(source_settings(&settings, &source, &err), cases[i][1]);
        source_free(&source);
    }
}

TEST(a_change_keeps_the_type_and_the_rest_of_the_line)
{
    Error err;
    Source source = with_config("#define RATE 0.5   // r [0.1..2.0]\n#define N 4 // n\n#define P \"S\"\n");
    assert_ok(source_assign(&source, "RATE = 1", &err));
    assert_ok(source_assign(&source, "N=2e3", &err));
    assert_ok(source_assign(&source, "P=SSL", &err));
    assert_string_equal(source.config, "#define RATE 1.0   // r [0.1..2.0]\n#define N 2000 // n\n#define P \"SSL\"\n");
    source_free(&source);
}

TEST(a_value_cannot_carry_code)
{
    static const char *const refused[] = {"DEPTH=4;abort()",
                                          "DEPTH=4\n#include <x>",
                                          "DEPTH=2.5",
                                          "DEPTH=",
                                          "DEPTH=1e99",
                                          "DEPTH=0x10",
                                          "MATRIX_LR=nan",
                                          "MATRIX_LR=1e999",
                                          "MATRIX_LR=0,04",
                                          "MATRIX_LR=1-2",
                                          "WINDOW_PATTERN=S\";x=\"",
                                          "WINDOW_PATTERN=S\\",
                                          "WINDOW_PATTERN=S\nL",
                                          "DEPTH"};
    Source source = source_builtin(), before = source_builtin();
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        Error err;
        assert_fails(source_assign(&source, refused[i], &err), "is not");
        assert_string_equal(source.config, before.config);
    }
    source_free(&source);
    source_free(&before);
}

TEST(trust_carries_over_to_values_only)
{
    Error err;
    Source builtin = source_builtin(), changed = builtin_with("DEPTH=3 WINDOW_PATTERN=SSSSSSSSSSSSSL");
    source_set_range(&changed, "DEPTH", "1..4");
    assert_true(source_same_code(&builtin, &changed));
    assert_ok(source_apply_preset(&changed, "tuned", &err));
    assert_true(source_same_code(&builtin, &changed));
    source_free(&builtin);
    source_free(&changed);

    static const char *const others[] = {"#define A f() // [1..2]\n", "#define A 1 // [1..2]\rint x; // [1..2]\n",
                                         "#define A 1 // [1..2]\nint x;\n"};
    Source plain = with_config("#define A 1 // [1..2]\n");
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        Source other = with_config(others[i]);
        assert_false(source_same_code(&plain, &other));
        source_free(&other);
    }
    source_free(&plain);
}

TEST(a_recipe_is_known_by_either_file)
{
    Error err;
    Source builtin = source_builtin(), source = {0};
    assert_ok(source_apply_preset(&source, "best", &err));
    Source best = source_copy(&source);
    source.config[3] = 't'; // in the first line's comment
    Source origin = source_origin(&source);
    assert_string_equal(origin.config, best.config);
    assert_ok(source_apply_preset(&source, "basic", &err));
    assert_string_equal(source.model, builtin.model);
    source_free(&origin);
    source_free(&best);
    source_free(&source);
    source_free(&builtin);
}

static Plan *preset_plan(Source *source, const char *preset, Hardware card)
{
    Error err;
    Plan *plan = NULL;
    assert_ok(source_apply_preset(source, preset, &err));
    assert_ok(source_resolve(&plan, source, &(CompileOptions){2048, 8192, SANDBOX_IF_AVAILABLE, &card}, &err));
    return plan;
}

static double millions(const Plan *plan, bool of_ngrams)
{
    double sum = 0;
    for (int id = 1; id <= plan->param_count; id++)
        sum += !plan->params[id].ngram == !of_ngrams ? (double)plan_elements(plan, id) : 0;
    return sum / 1e6;
}

TEST(recipes_have_the_published_sizes_and_tables_that_follow_the_card)
{
    static const struct {
        const char *name;
        double model, tables; // millions of weights
        int tokens;
    } recipes[] = {{"autotrust", 94.4, 25769.8, 147456}, {"hyra", 120.4, 33620.9, 131072}};
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        Hardware card = {.backend = "cuda", .tier = TIER_DATACENTER, .memory_bytes = (int64_t)1 << 40};
        Source source = source_builtin();
        Plan *full = preset_plan(&source, recipes[i].name, card);
        assert_float_equal(millions(full, false), recipes[i].model, 0.05);
        assert_float_equal(millions(full, true), recipes[i].tables, 0.05);
        assert_int_equal(full->tokens_per_step, recipes[i].tokens);

        card.memory_bytes = (int64_t)81079 << 20; // an H100's
        Plan *fitted = preset_plan(&source, recipes[i].name, card), *larger = NULL;
        int percent = (int)lround(100 * millions(fitted, true) / recipes[i].tables);
        Error err;
        assert_in_range(percent, 2, 99);
        assert_true(millions(fitted, true) >= 14000);
        assert_ok(source_set_whole(&source, "TABLE_PERCENT", percent + 2, &err));
        assert_ok(source_build_plan(&larger, &source, &(CompileOptions){2048, 8192, SANDBOX_IF_AVAILABLE, NULL}, &err));
        assert_true((double)engine_planned_bytes(larger, BACKEND_CUDA, (BackendOptions){0}, (EngineOptions){0}) >
                    usable_bytes(&card));
        plan_free(larger);
        plan_free(full);
        plan_free(fitted);
        source_free(&source);
    }
}

TEST(best_follows_the_card)
{
    static const struct {
        Tier tier;
        int capability, gibibytes, tokens;
        double least_tables; // millions of weights
    } cards[] = {{TIER_DATACENTER, 90, 79, 131072, 14000},
                 {TIER_DATACENTER, 80, 40, 131072, 6000},
                 {TIER_CONSUMER, 86, 8, 32768, 1000}};
    for (size_t i = 0; i < COUNT_OF(cards); i++) {
        Hardware card = {.backend = "cuda",
                         .tier = cards[i].tier,
                         .capability = cards[i].capability,
                         .memory_bytes = (int64_t)cards[i].gibibytes << 30};
        Source source = source_builtin();
        Plan *plan = preset_plan(&source, "best", card);
        assert_int_equal(plan->fp8, card.capability == 90);
        assert_int_equal(plan->tokens_per_step, cards[i].tokens);
        assert_true(millions(plan, true) >= cards[i].least_tables);
        plan_free(plan);
        source_free(&source);
    }
}

TEST(a_new_lab_starts_from_best_only_where_it_fits)
{
    Error err;
    Hardware card = {.backend = "cuda", .tier = TIER_CONSUMER, .capability = 86, .memory_bytes = (int64_t)1 << 30};
    Source source = source_builtin();
    assert_fails(source_best_for(&source, &card, &err), "does not fit");
    assert_value(&source, "ASPECT_RATIO", "AUTO");
    card.memory_bytes *= 8;
    assert_ok(source_best_for(&source, &card, &err));
    assert_value(&source, "TABLE_PERCENT", "AUTO");
    source_free(&source);
}

TEST(presets_have_the_published_sizes)
{
    Hardware card = {.tier = TIER_DATACENTER, .memory_bytes = (int64_t)80 << 30};
    Source source = builtin_with("MATRIX_LR=0.07");
    Plan *tuned = preset_plan(&source, "tuned", card), *original = preset_plan(&source, "original", card);
    assert_int_equal(lround((double)plan_parameters(tuned) / 1e5), 809);
    assert_int_equal(lround((double)plan_parameters(original) / 1e5), 503);
    assert_int_equal(lround(plan_flops_per_token(original) / 1e5), 2391);
    assert_true(original->tokens_per_step == 524288 && tuned->tokens_per_step == 262144);
    // Nothing of the user's values, or of the other preset, is left.
    assert_value(&source, "MATRIX_LR", "0.04");
    assert_value(&source, "WINDOW_PATTERN", "\"SSSL\"");
    plan_free(tuned);
    plan_free(original);
    source_free(&source);
}

TEST(an_auto_micro_batch_shrinks_to_fit_and_a_fixed_one_is_a_limit)
{
    Error err;
    Hardware card = {.chip = "Small Card", .tier = TIER_DATACENTER, .memory_bytes = (int64_t)6 << 30};
    Source source = source_builtin();
    Plan *plan = preset_plan(&source, "original", card), *fixed = NULL;
    assert_in_range(plan->rows, 1, 32);
    assert_true((double)engine_planned_bytes(plan, BACKEND_CUDA, (BackendOptions){0}, (EngineOptions){0}) <=
                usable_bytes(&card));
    assert_true((double)engine_planned_bytes(plan, BACKEND_CUDA, (BackendOptions){0},
                                             (EngineOptions){.rows = 2 * plan->rows}) > usable_bytes(&card));

    CompileOptions options = {2048, 8192, SANDBOX_IF_AVAILABLE, &card};
    assert_ok(source_set(&source, "DEVICE_BATCH_SIZE", "128", &err));
    assert_ok(source_compile(&fixed, &source, &options, &err));
    assert_int_equal(rows_that_fit(fixed, &card, 256, (EngineOptions){0}), plan->rows);
    plan_free(fixed);
    card.memory_bytes /= 6;
    assert_fails(source_compile(&fixed, &source, &options, &err), "not even one row fits");
    assert_contains(err.message, "Small Card");
    plan_free(plan);
    source_free(&source);
}

static void assert_resolved_ranges(Source source, Tier tier, const char *depth, const char *aspect, const char *batch)
{
    Error err;
    Plan *plan = NULL;
    Hardware hardware = {.tier = tier, .memory_bytes = (int64_t)80 << 30};
    assert_ok(source_resolve(&plan, &source, &(CompileOptions){64, 512, SANDBOX_IF_AVAILABLE, &hardware}, &err));
    assert_contains(source.config, depth);
    assert_contains(source.config, aspect);
    assert_contains(source.config, batch);
    plan_free(plan);
    source_free(&source);
}

TEST(the_cpu_gets_small_ranges_that_hold_the_users_values)
{
    const char *usual = "[256|512|1024|2048|4096]";
    assert_resolved_ranges(source_builtin(), TIER_CPU, "[1..4]", "[16..64]", usual);
    assert_resolved_ranges(builtin_with("DEPTH=6 ASPECT_RATIO=8 TOTAL_BATCH_SIZE=128"), TIER_CPU, "[1..6]", "[8..64]",
                           "[128|256|512|1024|2048|4096]");
    assert_resolved_ranges(builtin_with("ASPECT_RATIO=80 TOTAL_BATCH_SIZE=768"), TIER_CPU, "[1..4]", "[16..80]",
                           "[256|512|768|1024|2048|4096]");
    assert_resolved_ranges(builtin_with("DEPTH=1 TOTAL_BATCH_SIZE=8192"), TIER_CPU, "[1..4]", "[16..64]",
                           "[256|512|1024|2048|4096|8192]");
    assert_resolved_ranges(source_builtin(), TIER_CONSUMER, "[2..20]", "[32..96]", "[16384|32768|");

    Source edited = source_builtin();
    source_set_range(&edited, "DEPTH", "2..7");
    assert_resolved_ranges(edited, TIER_CPU, "[2..7]", "[16..64]", usual);
}

TEST(fp8_is_refused_on_a_card_without_it)
{
    Error err;
    Hardware card = {.chip = "A100", .capability = 80, .tier = TIER_DATACENTER, .memory_bytes = (int64_t)80 << 30};
    Source source = source_builtin();
    Plan *plan = NULL;
    assert_ok(source_set(&source, "FP8", "1", &err));
    assert_fails(source_resolve(&plan, &source, &(CompileOptions){2048, 8192, SANDBOX_IF_AVAILABLE, &card}, &err),
                 "this is A100; set FP8 to 0");
    source_free(&source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_values_comments_and_ranges),
        cmocka_unit_test(a_bad_line_is_named),
        cmocka_unit_test(a_change_keeps_the_type_and_the_rest_of_the_line),
        cmocka_unit_test(a_value_cannot_carry_code),
        cmocka_unit_test(trust_carries_over_to_values_only),
        cmocka_unit_test(a_recipe_is_known_by_either_file),
        cmocka_unit_test(presets_have_the_published_sizes),
        cmocka_unit_test(recipes_have_the_published_sizes_and_tables_that_follow_the_card),
        cmocka_unit_test(best_follows_the_card),
        cmocka_unit_test(a_new_lab_starts_from_best_only_where_it_fits),
        cmocka_unit_test(an_auto_micro_batch_shrinks_to_fit_and_a_fixed_one_is_a_limit),
        cmocka_unit_test(the_cpu_gets_small_ranges_that_hold_the_users_values),
        cmocka_unit_test(fp8_is_refused_on_a_card_without_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
