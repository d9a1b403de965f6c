// An empty current folder for a test.
#pragma once

// Both suit cmocka_run_group_tests.
int scratch_enter(void **state);
int scratch_leave(void **state);
