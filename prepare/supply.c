#include "prepare/supply.h"

#include "prepare/prepare.h"

int prepare_for_training(const char *name, int64_t tokens, Error *err)
{
    (void)tokens;
    return prepare_if_missing(name, err);
}
