// Which responses are worth another try, and how long to wait.
#include "base/clock.h"
#include "base/memory.h"
#include "llm/service.h"
#include "tests/support/check.h"

#include <string.h>
#include <time.h>

static HttpResponse response_of(long status, const char *headers, const char *body)
{
    HttpResponse response = {.status = status};
    buffer_printf(&response.headers, "HTTP/1.1 %ld\r\n%s\r\n\r\n", status, headers);
    buffer_puts(&response.body, body);
    return response;
}

static double retry_after(const char *headers)
{
    HttpResponse response = response_of(429, headers, "");
    double seconds = http_retry_after(&response);
    http_response_free(&response);
    return seconds;
}

TEST(reads_every_form_of_retry_after)
{
    assert_float_equal(retry_after("Retry-After: 7 "), 7, 0);
    assert_float_equal(retry_after("retry-after: 7\r\nretry-after-ms: 1500"), 1.5, 0);
    assert_float_equal(retry_after("Retry-After: Sun, 06 Nov 1994 08:49:37 GMT"), 0, 0);
    assert_float_equal(retry_after("Retry-After: soon"), -1, 0);
    assert_float_equal(retry_after("X-Retry-After: 7"), -1, 0);

    char header[80];
    struct tm parts;
    time_t later = time(NULL) + 7200;
    strftime(header, sizeof header, "Retry-After: %a, %d %b %Y %H:%M:%S GMT", gmtime_r(&later, &parts));
    assert_float_equal(retry_after(header), 7200, 600);
}

TEST(backs_off_and_gives_up)
{
    Backoff backoff = {.tries = 4, .first_seconds = 0.01, .longest_seconds = 1};
    double start = clock_now();
    int waits = 0;
    while (backoff_wait(&backoff, -1))
        waits++;
    assert_int_equal(waits, 3);
    assert_true(clock_now() - start >= 0.75 * (0.01 + 0.02 + 0.04));

    assert_false(backoff_wait(&(Backoff){.tries = 4, .longest_seconds = 60}, 3600));
    atomic_bool cancel = true;
    assert_false(backoff_wait(&(Backoff){.tries = 4, .longest_seconds = 9999, .cancel = &cancel}, 3600));
}

#define ERROR(members) "{\"error\": {" members "}}"

TEST(tells_passing_errors_from_lasting_ones)
{
    const struct {
        long status;
        const char *headers, *body;
        LlmOutcome outcome;
        const char *message;
    } cases[] = {
        {529, "request-id: req_7", ERROR("\"message\": \"Overloaded\""), LLM_OUTAGE, "529: Overloaded (request req_7)"},
        {502, "", "<html>Bad gateway</html>", LLM_OUTAGE, "Bad gateway"},
        {429, "", ERROR("\"type\": \"rate_limit_error\""), LLM_OUTAGE, "429"},
        {409, "", "", LLM_OUTAGE, "409"},
        {500, "x-should-retry: false", "", LLM_LASTING, "500"},
        {400, "x-should-retry: true", "", LLM_OUTAGE, "400"},
        {429, "", ERROR("\"details\": {\"error_code\": \"enforced_spend_limit_reached\"}"), LLM_LASTING, "add credit"},
        {429, "", ERROR("\"details\": {\"error_code\": \"contract_spend_limit_reached\"}"), LLM_LASTING, "add credit"},
        {429, "", ERROR("\"details\": {\"error_code\": \"organization_on_hold\"}"), LLM_LASTING, "429"},
        {429, "", ERROR("\"details\": {\"error_code\": \"ramp_limit_exceeded\"}"), LLM_OUTAGE, "429"},
        {429, "", ERROR("\"code\": \"project_spend_limit_exceeded\""), LLM_LASTING, "add credit"},
        {429, "", ERROR("\"code\": \"insufficient_quota\""), LLM_LASTING, "add credit"},
        {400, "", ERROR("\"message\": \"Your credit balance is too low\""), LLM_LASTING, "add credit"},
        {402, "", "", LLM_LASTING, "add credit"},
        {402, "Retry-After: 5", "", LLM_OUTAGE, "402"},
        {401, "", "{\"error\": \"who?\"}", LLM_LASTING, "who?; no key was sent: set OPENAI_API_KEY"},
        {404, "", "", LLM_LASTING, "'old' is unknown or retired"},
        {307, "Location: /elsewhere", "", LLM_LASTING, "redirects are not followed"},
        {200, "", ERROR("\"code\": 402, \"message\": \"Insufficient credits\""), LLM_LASTING, "402: Insufficient"},
        {200, "", ERROR("\"code\": 503"), LLM_OUTAGE, "503"},
        {413, "", "", LLM_TOO_LONG, "413"},
        {400, "", ERROR("\"type\": \"exceed_context_size_error\""), LLM_TOO_LONG, "400"},
        {400, "", ERROR("\"code\": \"content_filter\""), LLM_REFUSED, "category: content_filter"},
    };
    const Llm llm = {.service = &openai_service, .model = "old"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        HttpResponse response = response_of(cases[i].status, cases[i].headers, cases[i].body);
        cJSON *body = cJSON_Parse(cases[i].body);
        Error err;
        if (llm_classify(&llm, &response, body, &err) != cases[i].outcome)
            fail_test("case %zu has the wrong outcome: %s", i, err.message);
        assert_contains(err.message, cases[i].message);
        cJSON_Delete(body);
        http_response_free(&response);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_form_of_retry_after),
        cmocka_unit_test(backs_off_and_gives_up),
        cmocka_unit_test(tells_passing_errors_from_lasting_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
