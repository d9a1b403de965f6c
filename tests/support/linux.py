"""For `preexec_fn`: each makes a child's Linux look like one that lacks something."""

import ctypes
import errno

PR_CAPBSET_DROP, CAP_SYS_ADMIN, CAPABILITY_VERSION = 24, 21, 0x20080522


def answer_calls(names: list[str], error: int) -> None:
    """These system calls do nothing from now on, and fail with `error`, or succeed if it is 0."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allow, answer = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x50000 | error)
    context = ctypes.c_void_p(seccomp.seccomp_init(allow))
    for name in names:
        assert seccomp.seccomp_rule_add(context, answer, seccomp.seccomp_syscall_resolve_name(name.encode()), 0) == 0
    assert seccomp.seccomp_load(context) == 0


def no_landlock() -> None:
    answer_calls(["landlock_create_ruleset"], errno.ENOSYS)


def no_landlock_or_right_to_mount() -> None:
    """As in a container of gVisor's. Only root has that right to give up."""
    libc = ctypes.CDLL(None)
    libc.prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    for kind in range(3):  # effective, permitted and inheritable
        sets[kind] &= ~(1 << CAP_SYS_ADMIN)
    assert libc.capset(header, sets) == 0
    no_landlock()


def no_confinement() -> None:
    no_landlock()
    answer_calls(["unshare"], errno.EPERM)
