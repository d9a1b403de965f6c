// A file system for one child that holds only the paths it may use: how base/confine.c hides files where there is no
// Landlock, as under gVisor. It is made of mounts in a namespace of the child's own, and goes when the child does.
// The child must then be kept from mount, chroot and rename, with which it could leave.
#pragma once

#include "base/error.h"

typedef struct PrivateRoot PrivateRoot;
// The lists are those of a Confinement. On success the caller releases *out with private_root_free.
int private_root_prepare(PrivateRoot **out, const char *const *readable, const char *const *writable, Error *err);
// Safe after fork in a threaded program. On failure errno says why, and the child must not go on.
int private_root_enter(const PrivateRoot *root);
void private_root_free(PrivateRoot *root);
