#include "engine/constants.h"

#include "base/memory.h"

#include <stdlib.h>

const float *constants_find(Constants *constants, Constant wanted)
{
    for (size_t i = 0; i < constants->count; i++) {
        const Constant *known = &constants->items[i].wanted;
        if (known->fill == wanted.fill && known->rows == wanted.rows && known->cols == wanted.cols &&
            known->settings[0] == wanted.settings[0] && known->settings[1] == wanted.settings[1])
            return constants->items[i].device;
    }
    constants->items = array_grow(constants->items, constants->count, sizeof *constants->items);
    constants->items[constants->count++].wanted = wanted;
    return NULL;
}

void constants_lay_out(Constants *constants, Carver *carver)
{
    for (size_t i = 0; i < constants->count; i++) {
        const Constant *wanted = &constants->items[i].wanted;
        constants->items[i].device = carve(carver, (size_t)(wanted->rows * wanted->cols), sizeof(float));
    }
}

void constants_upload(const Constants *constants, Backend *backend)
{
    for (size_t i = 0; i < constants->count; i++) {
        const Constant *wanted = &constants->items[i].wanted;
        size_t bytes = (size_t)(wanted->rows * wanted->cols) * sizeof(float);
        float *values = xmalloc(bytes);
        wanted->fill(values, wanted);
        backend->upload(backend, constants->items[i].device, values, bytes);
        free(values);
    }
}

void constants_free(Constants *constants)
{
    free(constants->items);
    *constants = (Constants){0};
}
