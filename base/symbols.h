// Functions of a library that is loaded at run time, so that the program starts without it.
#pragma once

#include <stddef.h>

typedef struct {
    void *slot; // the address of a function pointer
    const char *name;
} Symbol;

// Fills the slots from `library`, a result of dlopen that may be NULL. Returns the first name that it lacks, or NULL.
const char *symbols_find(void *library, const Symbol *symbols, size_t count);
