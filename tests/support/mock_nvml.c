#include "tests/support/mock_nvml.h"

#include "base/memory.h"
#include "base/process.h"
#include "base/store/temporary.h"
#include "tests/support/check.h"

char *build_mock_nvml(char **dir)
{
    Error err;
    Process compiler;
    assert_ok(dir_make_temporary(dir, &err));
    char *library = xformat("%s/nvml.so", *dir), source[] = SOURCE_DIR "/tests/backends/mock/nvml.c";
    char *argv[] = {"cc", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", source, "-o", library, NULL};
    assert_ok(process_run(&compiler, &(ProcessOptions){.argv = argv}, &err));
    assert_ok(process_check(&compiler, "cc", &err));
    process_free(&compiler);
    return library;
}
