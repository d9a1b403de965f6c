#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *symbols_find(void *library, const Symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *function = library ? dlsym(library, symbols[i].name) : NULL;
        if (!function)
            return symbols[i].name;
        memcpy(symbols[i].slot, &function, sizeof function);
    }
    return NULL;
}
