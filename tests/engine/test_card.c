// Whole plans on a card: against the CPU, and causal, repeatable and unchanged by reuse or recomputation.
// Each model is a test of its own, so that one failure hides no other. An argument such as "*attention*" chooses some.
#include "tests/engine/subject.h"
#include "tests/support/card.h"

#include <math.h>
#include <stdio.h>

enum { CARD_SEQ = 128 };
static const char *const other_models[] = {"1",    "2",       "3",          "4",           "5", "6",
                                           "clip", "average", "every loss", "gated heads", NULL};
static const char *const odd_shapes[] = {"width 384, 72 rows", "width 640, ratio 3.5", "width 896, grouped heads of 64",
                                         NULL};

// Bounds on |got - want| / |want|.
#define LOSSES 6e-3
#define GRADIENT 3e-2

static Backend *card, *steady_card;

static void compare_with_cpu(const Plan *plan)
{
    Subject both[] = {subject_open(plan, card, false), subject_open(plan, cpu_backend(), false)};
    const char *name = "";
    for (int i = 0; i < 2; i++)
        subject_train(&both[i]);
    double first = loss_error(&both[0], &both[1]), gradient = worst_gradient_error(&both[0], &both[1], &name);
    for (int i = 0; i < 2; i++) {
        for (int step = 0; step < 3; step++) {
            subject_train(&both[i]);
            subject_update(&both[i], step);
        }
        subject_evaluate(&both[i]);
    }
    double last = loss_error(&both[0], &both[1]);
    print_message("losses %.1e; gradient %.1e (%s); losses after 3 steps %.1e\n", first, gradient, name, last);
    assert_true(first <= LOSSES && gradient <= GRADIENT && last <= 2 * LOSSES);
    assert_causal(&both[0]);
    for (int i = 0; i < 2; i++)
        subject_close(&both[i]);
}

static void check_repeatable(const Plan *plan)
{
    Plan recomputing = *plan;
    recomputing.recompute = 1;
    Subject shared = subject_open(&recomputing, steady_card, false), apart = subject_open(plan, steady_card, true);
    assert_same_training(&shared, &apart);
    subject_close(&shared);
    subject_close(&apart);
}

static void test_model(void **state)
{
    Plan *plan = zoo_plan(*state, CARD_SEQ);
    compare_with_cpu(plan);
    check_repeatable(plan);
    plan_free(plan);
}

// Their inputs differ a little, so the card and the CPU each round their own way. It must cost them about the same.
static void test_fp8(void **state)
{
    if (!card_has_fp8())
        skip();
    bool hopper = card_is_hopper() && !card->options.portable;
    assert_false(card->lacks_fp8);
    int64_t before = steady_card->launches[ROUTE_OWN_FP8];
    Plan *plan = zoo_plan(*state, CARD_SEQ);
    plan->fp8 = 1;
    Distances got = fp8_from_fp32(plan, steady_card), want = fp8_from_fp32(plan, cpu_backend());
    assert_true(!hopper || steady_card->launches[ROUTE_OWN_FP8] > before);
    assert_true(fabs(got.losses / want.losses - 1) < 0.25 && fabs(got.gradient / want.gradient - 1) < 0.25);
    check_repeatable(plan);
    plan_free(plan);
}

static int add_tests(struct CMUnitTest *tests, const char *const *models)
{
    int count = 0;
    for (; models[count]; count++)
        tests[count] = (struct CMUnitTest){models[count], test_model, .initial_state = (void *)models[count]};
    return count;
}

int main(int argc, char **argv)
{
    Error err;
    if (backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &err) < 0)
        return report_no_backend("models", &err);
    assert_ok(backend_open(&steady_card, BACKEND_CUDA, (BackendOptions){.deterministic = true}, &err));
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    struct CMUnitTest tests[256];
    int count = add_tests(tests, zoo_models());
    count += add_tests(tests + count, other_models);
    count += add_tests(tests + count, odd_shapes);
    char names[16][64];
    for (int i = 0; fp8_models[i]; i++) {
        snprintf(names[i], sizeof *names, "fp8 %s", fp8_models[i]);
        tests[count++] = (struct CMUnitTest){names[i], test_fp8, .initial_state = (void *)fp8_models[i]};
    }
    int failed = _cmocka_run_group_tests("models", tests, count, zoo_open, zoo_close);
    // Each model also runs on the deterministic backend, where no timing can choose a library over our kernels.
    for (int route = 0; argc == 1 && card_is_hopper() && route < ROUTE_LIBRARY; route++) {
        if (steady_card->launches[route] == 0) {
            print_error("FAIL models: none of them ran %s\n", route_name(route));
            failed++;
        }
    }
    card->close(card);
    steady_card->close(steady_card);
    return failed;
}
