// tests/backends/mock/nvml.c, as a library.
#pragma once

// Builds it in a new temporary folder, *dir, and gives its path. The caller frees both, and removes the folder.
char *build_mock_nvml(char **dir);
