// What is added to a name that both ops.h and the source declare, wherever the source uses it (plan/own_names.h).
#pragma once

#define OWN_SUFFIX "__own"
