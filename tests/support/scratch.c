#include "tests/support/scratch.h"

#include "base/file.h"

#include <stdlib.h>
#include <unistd.h>

static char path[] = "/tmp/autoresearch-test-XXXXXX";

int scratch_enter(void **state)
{
    (void)state;
    return mkdtemp(path) ? chdir(path) : -1;
}

int scratch_leave(void **state)
{
    (void)state;
    Error err;
    return chdir("/") < 0 ? -1 : path_remove(path, &err);
}
