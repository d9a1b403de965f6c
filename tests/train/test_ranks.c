// Two ranks against one on the same global batch. With a card, both ranks share it, through real NCCL.
#include "base/memory.h"
#include "base/random.h"
#include "tests/support/builtin.h"
#include "tests/support/card.h"
#include "tests/support/check.h"
#include "train/ranks/rendezvous.h"
#include "train/stepper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VOCAB = 300, STEPS = 100, MICRO_BATCHES = 4, MAX_VALUES = 1 << 21 };

// Written by a child. The parent never touches a device, since CUDA does not survive fork.
typedef struct {
    float gradients[MAX_VALUES], weights[MAX_VALUES], moments[MAX_VALUES];
    double first_loss, last_loss;
    size_t summed_values; // in a step, on average
} Outcome;

// Counts what CPU ranks exchange.
static int (*real_sum)(Peers *, float *, size_t, Error *);
static size_t summed_values;

static int counting_sum(Peers *peers, float *values, size_t count, Error *err)
{
    summed_values += count;
    return real_sum(peers, values, count, err);
}

static void must(int status, const Error *err)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", err->message);
        _exit(1);
    }
}

static void read_all(float *values, const Instance *instance, TensorKind kind)
{
    Error err;
    for (int id = 1; id <= instance->plan->param_count; id++) {
        int64_t count = engine_tensor_size(instance->engine, id, kind);
        must(count ? engine_read(instance->engine, id, kind, values, &err) : 0, &err);
        values += count;
    }
}

// Random weights everywhere: the recipe's zeros would hide most gradients.
static void scramble(const Instance *instance, float *scratch)
{
    Error err;
    Random random = {1};
    for (int id = 1; id <= instance->plan->param_count; id++) {
        const PlanParam *param = &instance->plan->params[id];
        for (int i = 0; i < param->rows * param->cols; i++)
            scratch[i] = (float)(param->cols == 1 ? param->init_value : random_normal(&random) / sqrt(param->cols));
        must(engine_write(instance->engine, id, TENSOR_WEIGHT, scratch, &err), &err);
    }
}

// Rows that count upwards from a random token, which a model can learn. Returns this rank's mean loss.
static double run_micro_batches(const Instance *instance, int step)
{
    Error err;
    int rows = instance->plan->rows, length = instance->plan->seq + 1, ranks = team_size(instance->team);
    int32_t *tokens = xcalloc((size_t)rows * length, sizeof *tokens);
    double sum = 0;
    for (int batch = team_rank(instance->team); batch < MICRO_BATCHES; batch += ranks) {
        Random random = {(uint64_t)step * MICRO_BATCHES + batch};
        for (int i = 0; i < rows * length; i++)
            tokens[i] = i % length ? (tokens[i - 1] + 1) % VOCAB : (int32_t)random_below(&random, VOCAB);
        const float *losses = NULL;
        must((batch + ranks < MICRO_BATCHES ? engine_train : engine_train_last)(instance->engine, tokens, &err), &err);
        must(engine_losses(instance->engine, &losses, &err), &err);
        for (int i = 0; i < rows * (length - 1); i++)
            sum += losses[i];
    }
    free(tokens);
    return sum * ranks / instance->plan->tokens_per_step;
}

static void run_rank(Outcome *outcome, const Plan *plan, const char *backend, const RankInfo *self)
{
    // NCCL refuses two ranks of one host on one card, so each claims a host of its own, and they meet on loopback.
    setenv("NCCL_HOSTID", self->rank ? "rank1" : "rank0", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    Error err;
    Hardware hardware;
    must(hardware_detect(&hardware, backend, 0, &err), &err);
    Team *team = NULL;
    Instance instance;
    must(self->size > 1 ? team_join(&team, self, NULL, &err) : 0, &err);
    if (team) {
        real_sum = team_peers(team)->sum;
        team_peers(team)->sum = counting_sum;
    }
    // Else each process may tune its way to other kernels, which round otherwise.
    must(instance_open(&instance, plan, &hardware, (InstanceOptions){.deterministic = true, .team = team}, &err), &err);
    // The gradients that are compared must owe nothing to those of a step before.
    scramble(&instance, outcome->weights);
    run_micro_batches(&instance, STEPS);
    must(engine_update(instance.engine, 0, 0, &err), &err);
    scramble(&instance, outcome->weights);
    for (int step = 0; step < STEPS; step++) {
        outcome->last_loss = run_micro_batches(&instance, step);
        if (step == 0) {
            outcome->first_loss = outcome->last_loss;
            read_all(outcome->gradients, &instance, TENSOR_GRADIENT);
        }
        must(engine_update(instance.engine, step, (double)step / STEPS, &err), &err);
    }
    outcome->summed_values = summed_values / STEPS;
    read_all(outcome->weights, &instance, TENSOR_WEIGHT);
    must(engine_gather_moments(instance.engine, &err), &err);
    read_all(outcome->moments, &instance, TENSOR_STATE);
    must(team_sum(team, &(double){0}, 1, &err), &err);
    instance_close(&instance);
    team_leave(team, true);
    _exit(0);
}

static void run_ranks(Outcome *outcomes, const Plan *plan, const char *backend, int ranks)
{
    Error err;
    RankInfo self;
    assert_ok(rank_for_launcher(&self, ranks, &err));
    int listener = rendezvous_listen(&self, &err); // only to find a free port
    assert_ok(listener);
    close(listener);
    fflush(NULL);
    for (self.rank = 0; self.rank < ranks; self.rank++)
        if (fork() == 0)
            run_rank(&outcomes[self.rank], plan, backend, &self);
    for (int status = 0; wait(&status) > 0;)
        assert_int_equal(status, 0);
}

static void need_card(void)
{
    int status = 1;
    if (fork() == 0)
        _exit(hardware_detect(&(Hardware){0}, "cuda", 0, &(Error){0}) < 0);
    if (wait(&status) >= 0 && status == 0)
        return;
    assert_false(machine_has_card());
    skip();
}

static double worst_error(const Plan *plan, const float *got, const float *want)
{
    double worst = 0;
    for (int id = 1; id <= plan->param_count; id++) {
        double wrong = 0, size = 0;
        for (int i = 0; i < plan->params[id].rows * plan->params[id].cols; i++, got++, want++) {
            wrong += pow((double)*got - *want, 2);
            size += pow(*want, 2);
        }
        assert_true(size > 0 && !isnan(wrong));
        worst = fmax(worst, sqrt(wrong / size));
    }
    return worst;
}

// Returns the share of the parameters that went through the hosts in a step.
static double compare(const char *backend, const char *settings, int seq, double tolerance)
{
    Plan *plan = builtin_plan(settings, seq, VOCAB);
    assert_true(plan_parameters(plan) <= MAX_VALUES && plan->tokens_per_step == MICRO_BATCHES * plan->rows * seq);
    Outcome *one = mmap(NULL, 3 * sizeof *one, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
            *two = one + 1;
    assert_true(one != MAP_FAILED);
    run_ranks(one, plan, backend, 1);
    run_ranks(two, plan, backend, 2);

    double error = worst_error(plan, two[0].gradients, one->gradients);
    print_message("%s: gradient error %.3g; loss from %.4f to %.4f on one rank, and to %.4f on two\n", backend, error,
                  one->first_loss, one->last_loss, (two[0].last_loss + two[1].last_loss) / 2);
    assert_true(error <= tolerance);
    size_t bytes = (size_t)plan_parameters(plan) * sizeof(float);
    assert_true(memcmp(two[0].gradients, two[1].gradients, bytes) == 0);
    assert_true(memcmp(two[0].weights, two[1].weights, bytes) == 0);
    assert_true(memcmp(two[0].moments, two[1].moments, bytes) == 0);
    assert_true(two[0].first_loss != two[1].first_loss); // they did see different rows
    assert_true(two[0].last_loss < 0.2 * two[0].first_loss);
    double share = (double)two[0].summed_values / (double)plan_parameters(plan);
    munmap(one, 3 * sizeof *one);
    plan_free(plan);
    return share;
}

#define FOR_CPU "DEPTH=2 ASPECT_RATIO=16 HEAD_DIM=16 TOTAL_BATCH_SIZE=64 DEVICE_BATCH_SIZE=1"
#define FOR_CARD "DEPTH=3 ASPECT_RATIO=42 HEAD_DIM=64 TOTAL_BATCH_SIZE=2048 DEVICE_BATCH_SIZE=2"
#define TABLES " BIGRAM_ROWS=2000 INPUT_BIGRAM_ROWS=3000 GRADIENT_CLIP=1 WEIGHT_AVERAGE=0.9"

TEST(two_cpu_ranks_match_one)
{
    assert_true(compare("cpu", FOR_CPU, 16, 1e-5) >= 1);
}

TEST(cpu_ranks_exchange_only_the_rows_that_they_read)
{
    assert_true(compare("cpu", FOR_CPU TABLES, 16, 1e-5) < 0.35);
}

TEST(two_nccl_ranks_match_one)
{
    need_card();
    compare("cuda", FOR_CARD, 256, 0.02);
}

TEST(two_nccl_ranks_match_one_with_tables)
{
    need_card();
    compare("cuda", FOR_CARD TABLES, 256, 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_cpu_ranks_match_one),
        cmocka_unit_test(cpu_ranks_exchange_only_the_rows_that_they_read),
        cmocka_unit_test(two_nccl_ranks_match_one),
        cmocka_unit_test(two_nccl_ranks_match_one_with_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
