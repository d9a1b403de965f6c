#include "base/confine.h"
#include "tests/support/check.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

TEST(the_time_that_it_took_to_get_in_does_not_count)
{
    Error err;
    if (confine_probe(&err) < 0)
        skip();
    Cell *cell = NULL;
    assert_ok(cell_prepare(&cell, &(Confinement){.cpu_seconds = 2, .memory_bytes = RLIM_INFINITY}, &err));
    pid_t pid = fork();
    if (pid == 0) {
        while (clock() < CLOCKS_PER_SEC / 5)
            continue;
        struct rlimit limit = {0};
        if (cell_enter(cell) == 0)
            getrlimit(RLIMIT_CPU, &limit);
        syscall(SYS_exit_group, (int)limit.rlim_cur);
    }
    int ending = 0;
    assert_int_equal(waitpid(pid, &ending, 0), pid);
    assert_int_equal(WEXITSTATUS(ending), 3);
    cell_free(cell);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_time_that_it_took_to_get_in_does_not_count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
