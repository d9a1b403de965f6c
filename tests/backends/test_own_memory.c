// peak_vram_mb counts this process alone, whoever else is on the card.
#include "backends/hardware.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/store/temporary.h"
#include "tests/support/card.h"
#include "tests/support/check.h"
#include "tests/support/mock_nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define GIB ((size_t)1 << 30)

// In a process of its own, which keeps the mock from a real driver.
static size_t own_memory(const char *library, const char *processes, bool listed)
{
    int ends[2];
    size_t own = 0;
    assert_int_equal(pipe(ends), 0);
    if (fork() == 0) {
        Hardware card = {0};
        snprintf(card.uuid, sizeof card.uuid, listed ? "%s %d:1300" : "%s", processes, (int)getpid());
        own = dlopen(library, RTLD_LAZY) ? hardware_own_memory(&card, 1000, 500) : 0;
        _exit(fd_write_all(ends[1], &own, sizeof own));
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &own, sizeof own), sizeof own);
    close(ends[0]);
    wait(NULL);
    return own;
}

TEST(nvml_is_believed_only_where_it_names_this_process)
{
    Error err;
    char *dir = NULL, *library = build_mock_nvml(&dir);

    assert_int_equal(own_memory(library, "0:90000", true), 1300);
    assert_int_equal(own_memory(library, "0:1400", false), 1400); // alone, under the host's id
    assert_int_equal(own_memory(library, "0:90000 0:1400", false), 1500);
    assert_int_equal(own_memory(library, "0:0", false), 1500);
    assert_int_equal(own_memory(library, "0:18446744073709551615", false), 1500);
    assert_ok(path_remove(dir, &err));
    free(library);
    free(dir);
}

static size_t used_by(Backend *backend)
{
    size_t free_bytes = 0, used_bytes = 0;
    backend->memory(backend, &free_bytes, &used_bytes);
    return used_bytes;
}

static Backend *open_holding(size_t bytes)
{
    Error err;
    Backend *card = NULL;
    assert_ok(backend_open(&card, BACKEND_CUDA, (BackendOptions){0}, &err));
    assert_non_null(card->allocate(card, bytes));
    return card;
}

TEST(another_process_on_the_card_does_not_count)
{
    if (!machine_has_card())
        skip();
    Backend *card = open_holding(GIB);
    size_t alone = used_by(card);
    Process other;
    Error err;
    assert_ok(process_start(&other, &(ProcessOptions){.argv = (char *[]){PROGRAM_SELF, "hold", NULL}}, &err));
    while (other.out.size == 0)
        assert_false(process_wait(&other, 0.1));
    size_t shared = used_by(card);
    process_free(&other);
    print_message("holding 1024 MiB: %zu MiB alone, and %zu beside another process\n", alone >> 20, shared >> 20);
    assert_in_range(alone, GIB, 2 * GIB);
    assert_in_range(shared, GIB, 2 * GIB);
    card->close(card);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "hold") == 0) {
        open_holding(2 * GIB);
        return fd_write_all(STDOUT_FILENO, "held", 4) < 0 || pause();
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(nvml_is_believed_only_where_it_names_this_process),
                                       cmocka_unit_test(another_process_on_the_card_does_not_count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
