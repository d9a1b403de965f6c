#include "engine/moment.h"

#include "base/random.h"

void moment_lay_out(Moment *moment, const Plan *plan, int rows, Carver *carver)
{
    size_t values = (size_t)plan->schedule_count + 1;
    *moment = (Moment){.rows = rows};
    if (!plan->formula_count)
        return;
    moment->upload_bytes = values * sizeof(float) + (size_t)rows * sizeof(uint32_t);
    moment->schedules = carve(carver, 1, moment->upload_bytes);
    moment->seeds = advance(moment->schedules, (int64_t)values, sizeof(float));
}

void moment_stage(const Moment *moment, const Plan *plan, void *staging, RunPoint now, uint64_t seed)
{
    float *schedules = staging;
    for (int id = 0; id <= plan->schedule_count; id++)
        schedules[id] = (float)plan_schedule_at(plan, id, now.step, now.progress);
    uint32_t *seeds = advance(staging, plan->schedule_count + 1, sizeof(float));
    uint64_t key = random_next(&(Random){seed});
    for (int row = 0; row < moment->rows; row++)
        seeds[row] = (uint32_t)(random_next(&(Random){key + (uint64_t)(now.row + row)}) >> 32);
}
