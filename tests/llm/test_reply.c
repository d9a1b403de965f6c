// The text, the tokens and the cost of a response.
#include "llm/service.h"
#include "tests/support/check.h"

static double read_cost(const Llm *llm, const char *json, LlmOutcome outcome, const char *expected)
{
    cJSON *body = cJSON_Parse(json);
    assert_non_null(body);
    Buffer text = {0};
    LlmTokens tokens = {0};
    Error err;
    assert_int_equal(llm->service->read_reply(&text, &tokens, body, &err), outcome);
    if (outcome == LLM_OK)
        assert_string_equal(buffer_text(&text), expected);
    else
        assert_contains(err.message, expected);
    buffer_free(&text);
    cJSON_Delete(body);
    return llm_cost(llm, &tokens);
}

TEST(anthropic_bills_each_kind_of_token_at_its_own_price)
{
    const char *json =
        "{\"content\": [{\"type\": \"redacted_thinking\"}, {\"type\": \"text\", \"text\": \"a\"},"
        "{\"type\": \"text\", \"text\": \"b\"}], \"usage\": {\"input_tokens\": 1000, \"output_tokens\": 200,"
        "\"cache_creation_input_tokens\": 3000, \"cache_read_input_tokens\": 50000}}";
    Llm llm = {.service = &anthropic_service, .model = "claude-haiku-4-5-20251001"};
    assert_float_equal(read_cost(&llm, json, LLM_OK, "ab"), 0.001 + 0.001 + 0.006 + 0.005, 1e-9);
    llm.model = "claude-sonnet-5-9";
    assert_float_equal(read_cost(&llm, json, LLM_OK, "ab"), (1000 + 6000 + 50000) * 15e-6 + 200 * 75e-6, 1e-9);
}

TEST(openai_counts_cached_tokens_once)
{
    const char *json = "{\"choices\": [{\"message\": {\"content\": \"<think>{hm}</think>a\"}}], \"usage\": {"
                       "\"prompt_tokens\": 3000, \"prompt_tokens_details\": {\"cached_tokens\": 2000},"
                       "\"completion_tokens\": 100}}";
    Llm llm = {.service = &openai_service, .model = "m", .has_listed_price = true, .listed_price = {2, 10, 1}};
    assert_float_equal(read_cost(&llm, json, LLM_OK, "a"), 0.002 + 0.002 + 0.001, 1e-9);
}

TEST(a_cost_that_the_service_states_wins)
{
    const char *json = "{\"choices\": [{\"message\": {\"content\": null}}], \"usage\": {\"cost\": 0.25}}";
    assert_float_equal(read_cost(&(Llm){.service = &openai_service, .model = "m"}, json, LLM_OK, ""), 0.25, 1e-9);
}

TEST(a_refusal_has_its_category_and_is_billed)
{
    const char *json =
        "{\"content\": [], \"stop_reason\": \"refusal\", \"stop_details\": {\"category\": \"frontier_llm\"},"
        "\"usage\": {\"input_tokens\": 1000}}";
    Llm llm = {.service = &anthropic_service, .model = "claude-sonnet-5-5"};
    assert_float_equal(read_cost(&llm, json, LLM_REFUSED, "category: frontier_llm"), 0.002, 1e-9);
    read_cost(&llm, "{\"stop_reason\": \"refusal\", \"stop_details\": {\"category\": null}}", LLM_REFUSED,
              "none given");
    llm.service = &openai_service;
    read_cost(&llm, "{\"choices\": [{\"message\": {\"refusal\": \"I cannot\"}}]}", LLM_REFUSED, "I cannot");
}

TEST(joins_calls_that_have_no_index_and_sends_back_what_servers_take)
{
    const char *pieces[] = {
        "{\"choices\":[{\"delta\":{\"reasoning_details\":[{\"type\":\"t\",\"text\":\"a\"}]}}]}",
        "{\"choices\":[{\"delta\":{\"reasoning_details\":[{\"type\":\"t\",\"text\":\"b\"}]}}]}",
        "{\"choices\":[{\"delta\":{\"tool_calls\":[{\"id\":\"x\",\"function\":{\"name\":\"show\"},\"extra_content\":7}]"
        "}}]}",
        "{\"choices\":[{\"delta\":{\"tool_calls\":[{\"id\":\"y\",\"function\":{\"name\":\"try\",\"arguments\":\"{\"}}]}"
        "}]}",
        "{\"choices\":[{\"delta\":{\"tool_calls\":[{\"id\":\"\",\"function\":{\"name\":\"\",\"arguments\":\"oo\"}}]},"
        "\"finish_reason\":\"stop\"}]}",
    };
    cJSON *events = cJSON_CreateArray();
    for (size_t i = 0; i < sizeof pieces / sizeof *pieces; i++)
        cJSON_AddItemToArray(events, cJSON_Parse(pieces[i]));
    cJSON *body = openai_service.join_events(events);
    LlmTurn turn = {0};
    openai_service.read_turn(&turn, body);
    assert_int_equal(turn.call_count, 2);
    assert_string_equal(turn.calls[0].arguments, "{}");
    assert_string_equal(turn.calls[1].id, "y");
    assert_string_equal(turn.calls[1].arguments, "{oo");
    assert_contains(turn.said, "{\"name\":\"try\",\"arguments\":\"{}\"}");
    assert_contains(turn.said, "\"extra_content\":7");
    assert_contains(turn.said, "[{\"type\":\"t\",\"text\":\"ab\"}]");
    llm_turn_free(&turn);
    cJSON_Delete(body);
    cJSON_Delete(events);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(anthropic_bills_each_kind_of_token_at_its_own_price),
        cmocka_unit_test(openai_counts_cached_tokens_once),
        cmocka_unit_test(joins_calls_that_have_no_index_and_sends_back_what_servers_take),
        cmocka_unit_test(a_cost_that_the_service_states_wins),
        cmocka_unit_test(a_refusal_has_its_category_and_is_billed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
