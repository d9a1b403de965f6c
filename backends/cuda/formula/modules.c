#include "backends/cuda/formula/modules.h"

#include "base/memory.h"
#include "base/parallel.h"

#include <stdlib.h>
#include <string.h>

Digest module_key(const Digest *program, const void *layout, size_t size)
{
    Sha256 hash = sha256_begin();
    sha256_add(&hash, program, sizeof *program);
    sha256_add(&hash, layout, size);
    return sha256_end(&hash);
}

Module *modules_find(const FormulaCard *card, const Digest *key)
{
    for (size_t i = 0; i < card->count; i++)
        if (strcmp(card->modules[i]->key.hex, key->hex) == 0)
            return card->modules[i];
    return NULL;
}

Module *modules_note(FormulaCard *card, Module module)
{
    card->modules = array_grow(card->modules, card->count, sizeof(Module *));
    return card->modules[card->count++] = memcpy(xmalloc(sizeof module), &module, sizeof module);
}

typedef struct {
    const FormulaCard *card;
    Buffer *images;
} Compilation;

static int compile_one(void *context, size_t index, int worker, Error *err)
{
    (void)worker;
    const FormulaCard *card = ((Compilation *)context)->card;
    Buffer *image = &((Compilation *)context)->images[index];
    return card->compile(image, card->modules[card->loaded + index]->source, card->target, err);
}

static int load_one(const CudaDriver *driver, Module *module, const Buffer *image, Error *err)
{
    if (driver_check(driver, driver->load_image(&module->handle, image->data), "loading a formula's kernel", err) < 0 ||
        driver_find_kernel(&module->function, driver, module->handle, "formula", module->shared_bytes, err) < 0)
        return -1;
    int status = driver->occupancy(&module->resident, module->function, module->threads, (size_t)module->shared_bytes);
    return driver_check(driver, status, "sizing a formula's kernel", err);
}

int modules_load(FormulaCard *card, Error *err)
{
    size_t waiting = card->count - card->loaded;
    if (!waiting)
        return 0;
    Compilation compilation = {card, xcalloc(waiting, sizeof(Buffer))};
    int status = parallel_for(waiting, parallel_default_threads(), compile_one, &compilation, err);
    for (size_t i = 0; i < waiting; i++) {
        if (status == 0)
            status = load_one(&card->driver, card->modules[card->loaded], &compilation.images[i], err);
        card->loaded += status == 0;
        buffer_free(&compilation.images[i]);
    }
    free(compilation.images);
    return status;
}

int module_launch(const FormulaCard *card, const Module *module, const int64_t grid[3], int cluster, void *params,
                  Error *err)
{
    LaunchShape shape = {{grid[0], grid[1], grid[2]}, {module->threads, 1, 1}, {cluster, 1, 1}, module->shared_bytes};
    int status = driver_launch(&card->driver, module->function, &shape, &params, card->stream);
    return driver_check(&card->driver, status, "launching a formula's kernel", err);
}

void modules_close(FormulaCard *card)
{
    for (size_t i = 0; i < card->count; i++) {
        if (card->modules[i]->handle)
            card->driver.unload_module(card->modules[i]->handle);
        free(card->modules[i]->source);
        free(card->modules[i]);
    }
    free(card->modules);
}
