// Phases in a plan that model.c has printed by itself, in the budget, and in the memory that is planned.
#include "base/memory.h"
#include "tests/support/check.h"
#include "train/budget.h"
#include "train/instance.h"

#include <stdlib.h>

#define EMBED "{\"name\":\"e\",\"op\":\"embed\",\"weight\":1,\"width\":8},"
#define HEAD(x, weight) "{\"name\":\"h\",\"op\":\"head_loss\",\"x\":" #x ",\"weight\":" #weight "}"
#define LINEAR(x) "{\"name\":\"l\",\"op\":\"linear\",\"x\":" #x ",\"weight\":3,\"width\":8},"
#define PHASE(members) "{" members ",\"nodes\":[" EMBED HEAD(1, 1) "]}"
#define FIRST_HALF "\"until\":0.5,\"seq\":2,\"tokens_per_step\":3072,\"rows\":768"

// The last phase has three matrices of 8 by 8, where PHASE has one.
static int parse(Plan **out, const char *earlier, int copy_of, Error *err)
{
    Buffer text = {0};
    buffer_printf(&text,
                  "{\"version\":2,\"seq\":4,\"vocab\":8,\"tokens_per_step\":1024,\"rows\":256,"
                  "\"groups\":[{\"name\":\"g\",\"rule\":{\"text\":\"w -= g\"}}],\"params\":["
                  "{\"name\":\"e\",\"rows\":8,\"cols\":8,\"group\":1},"
                  "{\"name\":\"h\",\"rows\":8,\"cols\":8,\"group\":1,\"copy_of\":%d},"
                  "{\"name\":\"l\",\"rows\":8,\"cols\":8,\"group\":1}],"
                  "\"nodes\":[" EMBED LINEAR(1) LINEAR(2) HEAD(3, 2) "],\"earlier\":[%s]}",
                  copy_of, earlier);
    int status = plan_parse(out, text.data, text.size, err);
    buffer_free(&text);
    return status;
}

static Plan *two_phases(void)
{
    Plan *plan = NULL;
    Error err;
    assert_ok(parse(&plan, PHASE(FIRST_HALF), 1, &err));
    return plan;
}

TEST(impossible_phases_are_refused)
{
    static const struct {
        const char *earlier;
        int copy_of;
        const char *message;
    } cases[] = {
        {PHASE(FIRST_HALF) "," PHASE(FIRST_HALF), 1, "phase 1 ends at 0.5, which is not after its start"},
        {PHASE("\"until\":0.5,\"seq\":8,\"tokens_per_step\":8,\"rows\":1"), 1, "must divide the sequence length"},
        {PHASE("\"until\":0.5,\"seq\":2,\"tokens_per_step\":2,\"rows\":1"), 1, "phase 0: a micro-batch"},
        {PHASE(FIRST_HALF ",\"earlier\":[]"), 1, "'earlier' is not known"},
        {PHASE(FIRST_HALF ",\"clip\":1,\"clip_schedule\":1"), 1, "schedule that does not exist"},
        {"{" FIRST_HALF "}", 1, "phase 0: the model is empty"},
        {PHASE(FIRST_HALF), 4, "a parameter that does not exist"},
        {PHASE(FIRST_HALF), 2, "its first phase must come after"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Plan *plan = NULL;
        Error err;
        assert_int_equal(parse(&plan, cases[i].earlier, cases[i].copy_of, &err), -1);
        assert_contains(err.message, cases[i].message);
    }
}

TEST(a_slower_phase_never_trains_outside_the_budget)
{
    Plan *plan = two_phases();
    // A step takes 1 s, and 5 s in the second phase, which starts anywhere up to the budget's last moment.
    for (int start = 1; start < 100; start++) {
        Spent spent = {0};
        for (int phase = 0;
             budget_allows(&spent, &(Protocol){.budget_seconds = 100}, 1000 * budget_slowdown(&spent, plan, phase));
             phase = spent.steps >= start) {
            budget_enter(&spent, plan, phase);
            budget_spend(&spent, 1000, phase ? 5 : 1);
        }
        assert_true(spent.seconds > 93 && spent.seconds <= 100);
    }
    plan_free(plan);
}

TEST(each_phase_counts_its_own_flops)
{
    Plan *plan = two_phases();
    Spent spent = {0};
    budget_spend(&spent, 100, 1);
    budget_enter(&spent, plan, 1);
    budget_spend(&spent, 10, 1);
    assert_true(budget_flops_per_second(&spent, plan) == 6 * 64 * (100 + 3 * 10) / 2.0);
    assert_true(plan_mean_flops_per_token(plan) == 6 * 64 * 2);
    plan_free(plan);
}

static size_t planned(const Plan *plan, EngineOptions options)
{
    return engine_planned_bytes(plan, BACKEND_CPU, (BackendOptions){0}, options);
}

TEST(the_micro_batch_fits_the_largest_phase)
{
    Plan *plan = two_phases();
    Hardware small = {.backend = "cpu", .memory_bytes = 1LL << 40};
    assert_int_equal(rows_that_fit(plan, &small, 256, (EngineOptions){0}), 768);
    assert_true(planned(plan, (EngineOptions){0}) > planned(plan, (EngineOptions){.rows = 384}));
    small.memory_bytes = (int64_t)((double)planned(plan, (EngineOptions){.rows = 384}) / 0.96) + 8;
    assert_int_equal(rows_that_fit(plan, &small, 256, (EngineOptions){0}), 384);
    plan_free(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(impossible_phases_are_refused),
        cmocka_unit_test(a_slower_phase_never_trains_outside_the_budget),
        cmocka_unit_test(each_phase_counts_its_own_flops),
        cmocka_unit_test(the_micro_batch_fits_the_largest_phase),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
