// Each way of choosing a table's row, against a plain search by its definition.
#include "base/memory.h"
#include "base/random.h"
#include "engine/inputs.h"
#include "tests/support/check.h"

#include <stdlib.h>
#include <string.h>

enum { VOCAB = 4, BOS = VOCAB - 1, SEQ = 300, ROWS = 3, COUNT = ROWS * SEQ, LATER = 3 };
enum { PLACE = 1, MATCH, DISTANCE, PAIR, ACROSS, TABLES = ACROSS };

static PlanParam params[] = {
    [PLACE] = {"place", 5, .by = {INDEX_PLACE, .bucket = 7}},
    [MATCH] = {"match", VOCAB + 1, .by = {INDEX_MATCH, .longest = 5, .shortest = 2}},
    [DISTANCE] = {"distance", 6, .by = {INDEX_DISTANCE, .longest = 3, .shortest = 3, .reach = 32}},
    [PAIR] = {"pair", MAX_TABLE_ROWS, .ngram = 3, .by = {.more_hashes = 1, .signs = 1}},
    [ACROSS] = {"across", 1 << 25, .ngram = 3, .by.across_documents = 1},
};
static const Plan plan = {.seq = SEQ,
                          .vocab = VOCAB,
                          .param_count = TABLES,
                          .params = params,
                          .reads_documents = true,
                          .later_targets = LATER};
static int32_t tokens[ROWS][SEQ + 1], *staging;
static Inputs inputs;

static int32_t *staged(const int32_t *array)
{
    return staging + (array - inputs.targets);
}

static void stage(void)
{
    Error err;
    assert_ok(inputs_stage(&inputs, &plan, staging, tokens[0], BOS, &err));
}

static int set_up(void **state)
{
    (void)state;
    for (int id = 1; id <= TABLES; id++)
        params[id].first_node = 1;
    Carver carver = {0};
    inputs_lay_out(&inputs, &plan, ROWS, &carver);
    inputs_lay_out(&inputs, &plan, ROWS, &(Carver){.base = xmalloc(carver.used)});
    inputs.threads = 3;
    staging = xmalloc(inputs.upload_bytes);
    Random random = {0};
    for (int row = 0; row < ROWS; row++)
        for (int t = 0; t <= SEQ; t++)
            tokens[row][t] = random_below(&random, 40) ? random_below(&random, BOS) : BOS;
    tokens[0][0] = tokens[0][1] = BOS;
    stage();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    free(inputs.targets);
    free(staging);
    inputs_free(&inputs);
    return 0;
}

static int start_of(const int32_t *row, int t)
{
    while (t > 0 && row[t] != BOS)
        t--;
    return t;
}

static int match_of(const int32_t *row, int t, int longest, int shortest)
{
    for (int n = longest; n >= shortest; n--)
        for (int j = t - 1; j - n + 1 >= start_of(row, t); j--)
            if (memcmp(row + j - n + 1, row + t - n + 1, n * sizeof *row) == 0)
                return j;
    return -1;
}

TEST(places_matches_and_distances_are_as_defined)
{
    for (int i = 0; i < COUNT; i++) {
        const int32_t *row = tokens[i / SEQ];
        int t = i % SEQ, place = t - start_of(row, t), next = match_of(row, t, 5, 2), near = match_of(row, t, 3, 3);
        assert_int_equal(staged(inputs.document_starts)[i], t - place);
        assert_int_equal(staged(inputs.lookups[PLACE].ids)[i], place < 28 ? place / 7 : 4);
        assert_int_equal(staged(inputs.lookups[MATCH].ids)[i], next < 0 ? VOCAB : row[next + 1]);
        int d = t - near; // five buckets up to 32 are the powers of two
        assert_int_equal(staged(inputs.lookups[DISTANCE].ids)[i],
                         near < 0 ? 5 : (d >= 2) + (d >= 4) + (d >= 8) + (d >= 16));
    }
}

// The last three tokens as a number. What is before the history's start reads as `filler`.
static int trigram_at(int i, bool across, int filler)
{
    const int32_t *row = tokens[i / SEQ];
    int t = i % SEQ, start = across ? 0 : start_of(row, t), number = 0;
    for (int j = t - 2; j <= t; j++)
        number = 8 * number + (j >= start ? row[j] : row[start] == BOS && !across ? BOS : filler);
    return number;
}

TEST(each_hash_tells_histories_apart_in_rows_of_its_own)
{
    const int32_t *pair = staged(inputs.lookups[PAIR].ids), *signs = staged(inputs.lookups[PAIR].signs);
    const int32_t *across = staged(inputs.lookups[ACROSS].ids);
    for (int i = 0; i < COUNT; i++) {
        assert_in_range(pair[i], 0, MAX_TABLE_ROWS / 2 - 1);
        assert_in_range(pair[COUNT + i], MAX_TABLE_ROWS / 2, MAX_TABLE_ROWS - 1);
        assert_int_not_equal(pair[i], pair[COUNT + i] - MAX_TABLE_ROWS / 2);
        for (int j = 0; j < i; j += 3) {
            bool same = trigram_at(i, false, VOCAB) == trigram_at(j, false, VOCAB);
            assert_true(same == (pair[i] == pair[j]) && same == (pair[COUNT + i] == pair[COUNT + j]));
            assert_true(same == (signs[i] == signs[j]));
            assert_true((trigram_at(i, true, VOCAB) == trigram_at(j, true, VOCAB)) == (across[i] == across[j]));
        }
    }
}

// Saved tables depend on these, which are for a lone BOS.
TEST(the_hashes_never_change)
{
    assert_int_equal(staged(inputs.lookups[PAIR].ids)[0], 51762618);
    assert_int_equal(staged(inputs.lookups[PAIR].ids)[COUNT], 236890941);
    assert_int_equal(lookup_signs(staged(inputs.lookups[PAIR].signs)[0], 8), 40);
}

TEST(each_hash_has_its_positions_stably_sorted)
{
    for (int id = 0; id <= TABLES; id++) {
        for (int hash = 0; hash <= params[id].by.more_hashes; hash++) {
            const int32_t *ids = staged(inputs.lookups[id].ids) + hash * COUNT;
            const int32_t *order = staged(inputs.lookups[id].order) + hash * COUNT;
            for (int i = 1; i < COUNT; i++)
                assert_true(ids[order[i - 1]] < ids[order[i]] ||
                            (ids[order[i - 1]] == ids[order[i]] && order[i - 1] < order[i]));
        }
    }
}

TEST(later_targets_end_with_the_document_and_the_row)
{
    for (int i = 0; i < COUNT; i++) {
        const int32_t *row = tokens[i / SEQ];
        bool ended = false;
        for (int k = 0, at = i % SEQ + 1; k <= LATER; k++, at++) {
            ended |= at > SEQ;
            assert_int_equal(staging[k * COUNT + i], ended ? -1 : row[at]);
            ended = ended || row[at] == BOS;
        }
    }
}

TEST(no_index_depends_on_a_later_token_or_on_another_row)
{
    int32_t *before = memcpy(xmalloc(inputs.upload_bytes), staging, inputs.upload_bytes);
    for (int cut = SEQ; cut > 0; cut -= 7) {
        for (int t = 0; t <= SEQ; t++)
            tokens[0][t] = (tokens[0][t] + 1) % VOCAB;
        for (int t = cut; t <= SEQ; t++)
            tokens[1][t] = (tokens[1][t] + 1) % VOCAB;
        stage();
        for (int id = 0; id <= TABLES; id++) {
            int64_t row = inputs.lookups[id].staged + SEQ;
            assert_memory_equal(staging + row, before + row, cut * sizeof *before);
        }
    }
    free(before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(places_matches_and_distances_are_as_defined),
        cmocka_unit_test(each_hash_tells_histories_apart_in_rows_of_its_own),
        cmocka_unit_test(the_hashes_never_change),
        cmocka_unit_test(each_hash_has_its_positions_stably_sorted),
        cmocka_unit_test(later_targets_end_with_the_document_and_the_row),
        cmocka_unit_test(no_index_depends_on_a_later_token_or_on_another_row),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
