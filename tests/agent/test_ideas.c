// The proposer's thread and its bill, with no LLM.
#include "tests/support/check.h"

#include "agent/propose/ideas.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "llm/bill_file.h"
#include "tests/support/scratch.h"

TEST(bills_once_what_a_kill_left_and_says_when_it_has_no_idea)
{
    Error err;
    Activity activity;
    activity_open(&activity, stdout, xstrdup("activity.log"));
    ProposerOptions options = {.llm = {.service = "none", .spent = {.requests = 2, .dollars = 1}},
                               .activity = &activity,
                               .bench = {".", .tag = "night"}};
    assert_ok(dir_make("tags/night", &err));
    assert_ok(bill_file_save("tags/night/" BILL_FILE, &(LlmUsage){.requests = 3, .dollars = 1.5}, &err));
    Ideas ideas;
    assert_ok(ideas_open(&ideas, options, (Situation){0}, xstrdup("tags/night/" BILL_FILE), &err));
    Tag tag = {.name = "night", .best = -1, .waiting = "", .waiting_proposer = ""};
    cJSON *bill = ideas_bill(&ideas, &tag);
    assert_true(json_number(bill, "requests", 0) == 1 && json_number(bill, "dollars", 0) == 0.5);
    cJSON_Delete(bill);
    ideas_bill_recorded(&ideas);
    assert_null(ideas_bill(&ideas, &tag));

    History history = {0};
    history_add(&history, &(Trial){.status = STATUS_BASELINE, .val_bpb = 1}, &(Source){"#define NO_RANGE 1\n", ""});
    assert_ok(ideas_ask(&ideas, &history, &(Journal){.dir = "."}, &tag, (Vetter){0}, &err));
    assert_true(ideas.busy);
    while (!ideas_collect(&ideas, false))
        clock_sleep(0.002);
    assert_true(!ideas.busy && !ideas.ready.proposer);
    ideas_close(&ideas);
    history_free(&history);
    activity_close(&activity);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bills_once_what_a_kill_left_and_says_when_it_has_no_idea),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
