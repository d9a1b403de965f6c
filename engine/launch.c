#include "engine/launch.h"

#include "base/memory.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int find_row(Profile *profile, Cost cost)
{
    ProfileRow row = {0};
    snprintf(row.label, sizeof row.label, "%s%s%s", cost.label, cost.second ? " + " : "",
             cost.second ? cost.second : "");
    for (int i = 0; i < profile->count; i++)
        if (strcmp(profile->rows[i].label, row.label) == 0)
            return i;
    assert(profile->count < MAX_PROFILE_ROWS);
    profile->rows[profile->count] = row;
    return profile->count++;
}

void launch_done(Launcher *launcher, Cost cost)
{
    launcher->count++;
    Backend *backend = launcher->backend;
    if (!backend || !launcher->profile)
        return;
    int index = launcher->timed++;
    backend->event_record(backend, launcher->first_event + index + 1);
    launcher->row_of = array_grow(launcher->row_of, (size_t)index, sizeof(int));
    launcher->row_of[index] = find_row(launcher->profile, cost);
    ProfileRow *row = &launcher->profile->rows[launcher->row_of[index]];
    row->launches += (int)launcher->share;
    row->fp8 = cost.fp8;
    row->flops += launcher->share * cost.flops;
    row->bytes += launcher->share * cost.bytes;
    if (backend->slow_path)
        row->slow_path = backend->slow_path;
    backend->slow_path = NULL;
}

// Those that a matmul's formulas move, apart from its result.
static double formula_bytes(const MatmulArgs *matmul, double each)
{
    double bytes = 0;
    for (const FormulaArgs *args = matmul->formulas; args < matmul->formulas + matmul->formula_count; args++)
        for (int i = 0; i < args->program->slot_count; i++) {
            const ProgramSlot *slot = &args->program->slots[i];
            uintptr_t place = (uintptr_t)args->arrays[i] - (uintptr_t)matmul->c;
            if (slot->per_row && args->arrays[i] && (double)place >= (double)matmul->n * each)
                bytes += (double)matmul->m * slot->cols * (slot->type == SLOT_ACTIVATION ? each : 4);
        }
    return bytes;
}

static MatmulArgs with_defaults(MatmulArgs matmul)
{
    matmul.batch = matmul.batch ? matmul.batch : 1;
    matmul.scale = matmul.scale != 0 ? matmul.scale : 1;
    return matmul;
}

static Cost matmul_cost(const Launcher *launcher, const char *label, MatmulArgs matmul)
{
    double each = launcher->backend ? (double)launcher->backend->traits.activation_bytes : 0;
    double m = (double)matmul.m, n = (double)matmul.n, k = (double)matmul.k;
    double result_each = matmul.c_fp32 ? 4 : matmul.c8.format ? 1 : each;
    double result = m * n * result_each * ((matmul.add || matmul.activated) + !matmul.c_is_scratch);
    result += matmul.formula_count ? formula_bytes(&matmul, each) : 0;
    result -= m * matmul.narrowed.cols * (each - 1);
    bool fp8 = matmul.a8.format != FP8_NONE;
    return (Cost){label, 2 * m * n * k * matmul.batch, ((m + n) * k * (fp8 ? 1 : each) + result) * matmul.batch,
                  .fp8 = fp8};
}

void launch_matmul(Launcher *launcher, const char *label, MatmulArgs matmul)
{
    matmul = with_defaults(matmul);
    LAUNCH(launcher, matmul, matmul, matmul_cost(launcher, label, matmul));
}

void launch_norm(Launcher *launcher, const char *matmul_label, MatmulNormArgs args, Cost cost)
{
    Backend *backend = launcher->backend;
    bool runs = backend && !backend->surveying;
    args.matmul = with_defaults(args.matmul);
    if (matmul_label && runs && backend->matmul_with_norm && backend->matmul_with_norm(backend, &args)) {
        Cost both = matmul_cost(launcher, matmul_label, args.matmul);
        double c_bytes = (double)(args.matmul.m * args.matmul.n) * (double)backend->traits.activation_bytes;
        both.bytes += cost.bytes - (1 + args.backward) * c_bytes;
        both.second = cost.label;
        launch_done(launcher, both);
        return;
    }
    if (matmul_label) {
        launch_matmul(launcher, matmul_label, args.matmul);
        launcher->count--;
    }
    if (runs)
        backend_run_norm(backend, &args);
    launch_done(launcher, cost);
}

void launch_profile_begin(Launcher *launcher, Profile *profile, int first_event, double share)
{
    Backend *backend = launcher->backend;
    *launcher = (Launcher){.backend = backend, .profile = profile, .first_event = first_event, .share = share};
    backend->slow_path = NULL;
    backend->event_record(backend, first_event);
}

int launch_profile_end(Launcher *launcher, Error *err)
{
    Backend *backend = launcher->backend;
    int status = backend->wait(backend, EVERYTHING, err);
    for (int i = 0; status == 0 && i < launcher->timed; i++) {
        double seconds = backend->event_seconds(backend, launcher->first_event + i, launcher->first_event + i + 1);
        launcher->profile->rows[launcher->row_of[i]].seconds += launcher->share * seconds;
    }
    free(launcher->row_of);
    *launcher = (Launcher){.backend = backend};
    return status;
}
