// The kernels that are generated for programs: against the interpreter, emulated and on a card; and under NVRTC.
// Two arguments may give the number of random formulas, and a pattern for the tests to run.
#include "backends/cuda/formula/fused.h"
#include "backends/cuda/formula/pass.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/store/temporary.h"
#include "tests/formula/emulated_card.h"
#include "tests/formula/program_trial.h"
#include "tests/support/card.h"
#include "tests/support/check.h"
#include "tests/support/random_formula.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONVOLUTION "z = norm(x); x + v * z + t * prev(z, 1) + h * prev(z, 2) + s * prev(z, 3)"
#define XIELU "x > 0 ? softplus(s) * x * x + 0.5 * x : (0.5 + softplus(s)) * (expm1(x) - x) + 0.5 * x"

static const ProgramTrial passes[] = {
    {"x * s + y", 1, 300, .backward = true, .fp32 = true, .batch = 3},
    {"x * rsqrt(mean(x * x) + 0.1) + v + n", 5, 70, .backward = true, .fp32 = true, .in_place = true},
    {"norm(x, 3) * v + max(y) + mean(v, 2)", 288, 13, .backward = true},
    {"norm(x, 4) + mean(y) * n", 512, 21, .in_place = true, .skips_rows = true, .fp32 = true},
    {"x + y * rsqrt(mean(y * y) + 1) * n", 768, 14, .in_place = true, .lists_rows = true},
    {"x * y + n", 384, 23, .in_place = true, .lists_rows = true},
    {"x + mean(y) * n", 4104, 5, .fp32 = true, .in_place = true, .lists_rows = true},
    {CONVOLUTION, 136, 48, 12, .backward = true},
    {"prev(x * y, 2) * mask(0.3) + noise(3) * position() + floor(channel() / 3)", 24, 35, 7, .offset = 3, .margin = 5},
    {"x - logsumexp(s * x)", 8192, 5, .backward = true, .margin = 128},
    {"softmax(x + v) * 99 + mean(y) * n + prev(h * y, 1)", 1042, 6, 3, .backward = true, .in_place = true},
    {"norm(x, 3) + sum(y * v)", 4104, 3, .backward = true},
    {"x * sum(y * v) + t", 1280, 9, .backward = true, .fp32 = true, .batch = 2},
};

// These take too long to emulate.
static const ProgramTrial large_passes[] = {
    {"x - logsumexp(3 * tanh(x * s))", 131072, 7, .backward = true, .in_place = true},
    {"x - logsumexp(x)", 50257, 9, .backward = true, .margin = 47},
    {"norm(x, 512) + mean(y * v)", 65536, 150, .backward = true},
    {CONVOLUTION, 512, 8192, 2048, .backward = true},
    {"gelu(x) + log1p(abs(y)) + sqrt(abs(x) + 0.1) / (2 + sigmoid(y)) + " XIELU, 2048, 1000, .backward = true},
    {"x * n + mean(y)", 512, 20000, .fp32 = true, .in_place = true, .skips_rows = true},
};

// Both matmuls must fuse these. The tallest give each block several tiles.
static const ProgramTrial fused[] = {
    {XIELU, 1024, 9000, .depth = 512, .keeps_matmul = true},
    {XIELU, 1024, 9000, .depth = 512, .from_gradient = true},
    {"square(relu(x - v)) * h * t", 416, 333, .depth = 72, .from_gradient = true},
    {"silu(x) * y", 608, 9000, .depth = 128, .gated = true, .keeps_matmul = true},
    {"gelu(x) * y * v", 608, 9000, .depth = 128, .gated = true, .from_gradient = true},
    {"norm(x, 2) * n", 256, 9000, .depth = 192, .from_gradient = true},
    {"norm(x, 4) * v", 512, 20000, .depth = 192, .from_gradient = true},
    {"norm(x, 5) * v", 640, 20001, .depth = 640, .from_gradient = true},
    {"softmax(x / 8, 6) * 30 + amax(x, 12) / 16", 384, 200, .depth = 64, .in_place = true, .keeps_matmul = true},
    {"x * n * mask(0.2) + y + position() / 64", 320, 20000, 100, .depth = 256, .keeps_matmul = true},
};

static int random_formulas = 3;
static char *folder;

static int count_failures(const ProgramTrial *trials, size_t count, Backend *backend)
{
    int failures = 0;
    for (size_t i = 0; backend->stream && i < count; i++)
        trial_survey(&trials[i], backend);
    for (size_t i = 0; i < count; i++)
        failures += !trial_agrees(&trials[i], backend);
    return failures;
}

static int count_random_failures(Backend *backend)
{
    static const int widths[] = {32, 96, 384, 512, 1056, 4128, 16416};
    int failures = 0;
    for (int seed = 0; seed < random_formulas; seed++) {
        Random random = {(uint64_t)seed + 1};
        char *text = random_formula(&random, 2, true);
        int seq = 4 + seed % 3, gap = seed % 4 == 3;
        ProgramTrial trial = {text, widths[seed % COUNT_OF(widths)], 2 * seq, seq, true, .offset = gap, .margin = gap};
        failures += !trial_agrees(&trial, backend);
        free(text);
    }
    return failures;
}

static void emulated_kernels_agree_with_the_interpreter(void **state)
{
    (void)state;
    Backend *card = emulated_card_open(folder);
    int failures = count_failures(passes, COUNT_OF(passes), card) + count_random_failures(card);
    card->close(card);
    assert_int_equal(failures, 0);
}

static Backend *open_card(BackendOptions options)
{
    Error err;
    Backend *card = NULL;
    if (backend_open(&card, BACKEND_CUDA, options, &err) < 0) {
        assert_int_equal(report_no_backend("generated kernels", &err), 0);
        skip();
    }
    return card;
}

static void a_card_agrees_with_the_interpreter(void **state)
{
    (void)state;
    Backend *card = open_card((BackendOptions){0});
    int failures = count_failures(passes, COUNT_OF(passes), card) +
                   count_failures(large_passes, COUNT_OF(large_passes), card) + count_random_failures(card);
    card->close(card);
    assert_int_equal(failures, 0);
}

static void formulas_after_a_matmul_agree_with_the_interpreter(void **state)
{
    (void)state;
    int failures = 0;
    for (int portable = 0; portable < 2; portable++) {
        Backend *card = open_card((BackendOptions){.portable = portable});
        for (size_t i = 0; i < COUNT_OF(fused); i++)
            trial_survey(&fused[i], card);
        for (size_t i = 0; i < COUNT_OF(fused); i++) {
            card->slow_path = NULL;
            failures += !trial_agrees(&fused[i], card);
            failures += card->slow_path != NULL;
        }
        card->close(card);
    }
    assert_int_equal(failures, 0);
}

// Gives the sources of the trial's kernels, as the card's modules.
static FormulaCard foresee(const ProgramTrial *trial, int arch)
{
    FormulaCard card = {.sms = 132, .hopper = arch == 90, .workspace_bytes = 64 << 20};
    Program *program = trial_program(trial);
    FormulaArgs args = {program, trial->rows, trial->seq ? trial->seq : trial->rows, .batch = trial->batch};
    args.listed = trial->lists_rows; // the first slot
    const Module *module = NULL;
    if (trial->depth) {
        MatmulArgs matmul = trial_matmul(trial, &args, (char *)4096, 2); // NOLINT(performance-no-int-to-ptr)
        if (trial->fp8) {
            matmul.b_transposed = true;
            matmul.a8.format = trial->from_gradient ? FP8_E5M2 : FP8_E4M3;
            args.arrays[program->stores[0].slot] = (char *)256; // NOLINT(performance-no-int-to-ptr)
            matmul.narrowed =
                (QuantiseArgs){trial->rows, trial->width, args.arrays[program->stores[0].slot], .y.fp8 = matmul.a8};
        }
        assert_null(fused_foresee(&module, &card, &matmul));
    } else {
        pass_foresee(&card, &args);
    }
    free(program);
    return card;
}

static void assert_compiles(const ProgramTrial *trial, int arch)
{
    FormulaCard card = foresee(trial, arch);
    Buffer image = {0};
    Error err = {0};
    int status = 0;
    for (size_t i = 0; status == 0 && i < card.count; i++)
        for (int major = 13; major >= 12; major--)
            if ((status = nvrtc_compile(&image, card.modules[i]->source, (NvrtcTarget){arch, major}, &err)) == 0 ||
                !strstr(err.message, "cannot load NVRTC"))
                break;
    bool is_cubin = image.size > 4 && memcmp(image.data, "\177ELF", 4) == 0;
    modules_close(&card);
    buffer_free(&image);
    if (status < 0 && strstr(err.message, "cannot load NVRTC") && !machine_has_card())
        skip();
    if (status < 0)
        fail_test("%s: %s", trial->text, err.message);
    assert_true(is_cubin);
}

static void nvrtc_compiles_them_for_ampere_and_hopper(void **state)
{
    (void)state;
    const ProgramTrial *trials[] = {&passes[1], &passes[2], &passes[4], &passes[7], &large_passes[4]};
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        assert_compiles(trials[i], 80);
        assert_compiles(trials[i], 90);
    }
    for (size_t i = 0; i<COUNT_OF(fused); i += random_formulas> 3 ? 1 : 5)
        assert_compiles(&fused[i], i % 2 ? 80 : 90);
    for (int arch = 89; arch <= 90; arch++)
        assert_compiles(&(ProgramTrial){XIELU, 1024, 256, .depth = 512, .from_gradient = true, .fp8 = true}, arch);
}

static void a_source_holds_nothing_of_the_text(void **state)
{
    (void)state;
    FormulaCard plain = foresee(&(ProgramTrial){"1.375 * (x + y) * (x + y)", 64, .rows = 8}, 80);
    FormulaCard named =
        foresee(&(ProgramTrial){"zebra = 13.750e-1;  asm = (x+y); zebra * asm * asm", 64, .rows = 8}, 80);
    assert_string_equal(plain.modules[0]->source, named.modules[0]->source);
    assert_null(strstr(plain.modules[0]->source, "1.375"));
    modules_close(&plain);
    modules_close(&named);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(emulated_kernels_agree_with_the_interpreter),
        cmocka_unit_test(a_card_agrees_with_the_interpreter),
        cmocka_unit_test(formulas_after_a_matmul_agree_with_the_interpreter),
        cmocka_unit_test(nvrtc_compiles_them_for_ampere_and_hopper),
        cmocka_unit_test(a_source_holds_nothing_of_the_text),
    };
    Error err;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1)
        random_formulas = (int)strtol(argv[1], NULL, 10);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (dir_make_temporary(&folder, &err) < 0)
        return 1;
    setenv("AUTORESEARCH_CACHE", folder, argc < 2);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    path_remove(folder, &err);
    free(folder);
    return failures;
}
