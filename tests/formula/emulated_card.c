#include "tests/formula/emulated_card.h"

#include "backends/cuda/formula/pass.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_BYTES = 4 << 20 };

static FormulaCard card;
static const char *files;
static void (*close_cpu)(Backend *self);

// The image is the path of a library.
static int compile(Buffer *image, const char *source, NvrtcTarget target, Error *err)
{
    (void)target;
    buffer_printf(image, "%s/%.16s", files, sha256_of(source, strlen(source)).hex);
    char *command = xformat("c++ -x c++ - -std=c++17 -w -shared -fPIC -fsanitize=alignment "
                            "-fsanitize-undefined-trap-on-error -I '%s' -o '%s'",
                            SOURCE_DIR, image->data);
    FILE *compiler = popen(command, "w"); // NOLINT(cert-env33-c)
    free(command);
    if (compiler)
        fprintf(compiler, "#include \"tests/formula/emulation.hpp\"\n%sEMULATE_KERNEL\n", source);
    return compiler && pclose(compiler) == 0 ? 0 : fail(err, "c++ cannot compile the kernel");
}

static int load_image(void **module, const void *path)
{
    return !(*module = dlopen(path, RTLD_NOW));
}

static int find_function(void **function, void *module, const char *name)
{
    (void)name;
    return !(*function = dlsym(module, "emulate"));
}

static int occupancy(int *blocks, void *function, int threads, size_t shared_bytes)
{
    (void)function, (void)threads, (void)shared_bytes;
    *blocks = 1;
    return 0;
}

static int launch(const void *config, void *function, void **arguments, void **extra)
{
    (void)extra;
    const unsigned *grid = config, *block = grid + 3;
    return !((bool (*)(const unsigned *, unsigned, void *))function)(grid, *block, *arguments);
}

static int error_text(int error, const char **text)
{
    (void)error;
    *text = "it did not load, or its threads wait for ever";
    return 0;
}

static void formula(Backend *self, const FormulaArgs *args)
{
    (void)self;
    Error err;
    memset(card.workspace, 0xff, WORKSPACE_BYTES);
    if (pass_launch(&card, args, &err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
}

static void close_card(Backend *self)
{
    modules_close(&card);
    free(card.workspace);
    close_cpu(self);
}

Backend *emulated_card_open(const char *folder)
{
    files = folder;
    card = (FormulaCard){.driver = {.error_text = error_text,
                                    .load_image = load_image,
                                    .unload_module = dlclose,
                                    .occupancy = occupancy,
                                    .find_function = find_function,
                                    .launch = launch},
                         .compile = compile,
                         .sms = 2,
                         .workspace = xmalloc(WORKSPACE_BYTES),
                         .workspace_bytes = WORKSPACE_BYTES};
    Backend *backend = cpu_backend_open((BackendOptions){0});
    close_cpu = backend->close;
    backend->close = close_card;
    backend->formula = formula;
    backend->traits.activation_bytes = 2;
    return backend;
}
