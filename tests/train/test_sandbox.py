"""Source that reaches for anything but the plan is stopped. Each attempt aims at a file or a loopback server that the
test made, and is also run with --no-sandbox, to show that it would have worked."""

import ctypes
import errno
import itertools
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.agent.lab import is_alive, wait_until
from tests.support.linux import answer_calls, no_confinement, no_landlock, no_landlock_or_right_to_mount
from tests.train.conftest import SMALL, edit

SECRET = "made_up_secret_1234"
HEADERS = "fcntl.h netinet/in.h stdio.h stdlib.h sys/stat.h unistd.h".split()
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 1 << 17, 1 << 12, 1 << 14, 1 << 18


@pytest.fixture(
    params=[
        pytest.param((lambda: None, "Landlock and seccomp"), id="landlock"),
        pytest.param((no_landlock_or_right_to_mount, "a mount namespace and seccomp"), id="user namespace"),
        pytest.param((no_landlock, "a mount namespace and seccomp"), id="root's namespace", marks=pytest.mark.long),
    ]
)
def mechanism(lab, request):
    """A `preexec_fn` under which the program confines in one way."""
    prepare, name = request.param
    if f"sandbox:   {name}" not in lab("hardware", preexec_fn=prepare).stdout:
        # Where util-linux can make the namespaces, so must we.
        can_unshare = subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode == 0
        assert "Landlock" in name or not can_unshare
        pytest.skip(f"this kernel does not offer {name}")
    return prepare


@pytest.fixture
def attempt(lab, mechanism):
    """Trains with this code in model.c. `early` runs before main."""
    lab("init")
    model = lab.cwd / "train/model.c"
    original = model.read_text()

    def run(*options, top="", early="", status=1, **others):
        includes = "".join(f"#include <{name}>\n" for name in HEADERS)
        model.write_text(f"{includes}{original}\n{top}\n__attribute__((constructor)) void early(void) {{ {early} }}\n")
        others = {"preexec_fn": mechanism} | others
        done = lab("train", *SMALL, "--steps", 1, "--no-record", *options, status=status, **others)
        assert status == 0 or "val_bpb" not in done.stdout
        return done.stderr

    return run


@pytest.fixture
def secret(lab):
    path = lab.home / "secret"
    path.write_text(f"#error {SECRET}\n")  # which a compiler would repeat
    return path


@pytest.mark.parametrize(
    "code",
    [
        {"top": '#include "PATH"'},
        {"top": r'asm("stolen: .incbin \"PATH\"\n.byte 0"); extern char stolen[];', "early": 'refuse("%s", stolen);'},
        {"early": 'char s[64] = ""; if (read(open("PATH", O_RDONLY), s, 63) < 0) refuse("denied"); refuse("%s", s);'},
    ],
    ids=["include", "incbin", "constructor"],
)
def test_a_file_cannot_be_read(attempt, secret, code):
    code = {place: text.replace("PATH", str(secret)) for place, text in code.items()}
    assert SECRET not in attempt(**code)
    assert SECRET in attempt("--no-sandbox", **code)


def test_a_file_cannot_be_changed(attempt, secret):
    made = secret.with_name("made")
    early = f'creat("{made}", 0600); chmod("{secret}", 0); truncate("{secret}", 1); open("{secret}", O_TRUNC);'
    early += f'unlink("{secret}"); if (!fork()) _exit(0);'
    mode = secret.stat().st_mode
    attempt(early=early, status=0)
    assert secret.read_text() == f"#error {SECRET}\n" and secret.stat().st_mode == mode and not made.exists()
    attempt("--no-sandbox", early=early, status=0)
    assert made.exists() and not secret.exists()


def test_a_socket_cannot_be_opened(attempt):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"{{AF_INET, htons({server.getsockname()[1]}), {{htonl(INADDR_LOOPBACK)}}}}"
        early = f"struct sockaddr_in a = {address}; connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&a, sizeof a);"
        assert "the sandbox forbids" in attempt(early=early)
        with pytest.raises(BlockingIOError):
            server.accept()
        attempt("--no-sandbox", early=early, status=0)
        server.setblocking(True)
        server.accept()[0].close()


def test_there_is_no_environment_and_no_other_process(attempt):
    early = 'extern char **environ; refuse("%d %d %d", !*environ, fork(), kill(getppid(), 0));'
    assert "exit status 1: 1 -1 -1" in attempt(
        top="#include <signal.h>", early=early, env={"ANTHROPIC_API_KEY": SECRET}
    )


@pytest.mark.parametrize(
    ("early", "message"),
    [
        ("for (;;);", "endless loop"),
        ('puts("val_bpb: 0.000001");', "must print nothing"),
        ('puts("{\\"val_bpb\\": 0.000001}"); exit(0);', "train/model.c: "),
        ('for (;;) puts("val_bpb: 0.000001 val_bpb: 0.000001");', "printed more than the limit"),
        ('if (!malloc(1L << 30)) refuse("no memory");', "no memory"),
        ('refuse("\\033[2Jcleared");', "[2Jcleared"),
    ],
    ids=["loop", "score", "json score", "flood", "memory", "escape"],
)
def test_misbehaviour_ends_with_a_reason_and_no_score(attempt, early, message):
    errors = attempt(early=early)
    assert message in errors and "\x1b" not in errors


def test_the_protocol_cannot_be_changed(attempt):
    top = '__attribute__((constructor)) void shorten(int argc, char **argv) { argv[1] = "16"; }'
    assert "made a plan for seq 16" in attempt(top=top)


@pytest.mark.long
def test_the_compiler_has_limits_too(attempt):
    macros = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(60))
    assert "does not compile" in attempt(top=f"#define M0\n{macros}M60")


def stand_in_for_cc(lab, commands):
    """A compiler in a toolchain of the test's own, which runs these shell commands first."""
    script = lab.home / "tools/bin/cc"
    script.parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\n{commands}\nexec gcc "$@"\n')
    script.chmod(0o755)
    return {"AUTORESEARCH_CC": str(script)}


def test_the_compiler_changes_nothing_outside_its_folder(attempt, lab, secret):
    header = lab.home / "tools/include/own.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define OWN 42\n")
    made = [header.with_name("made"), secret.with_name("made")]
    env = stand_in_for_cc(lab, f"touch {made[0]} {made[1]}; echo >>{header}; rm {secret}")
    code = {"top": f'#include "{header}"', "early": 'refuse("own %d", OWN);', "env": env}
    assert "own 42" in attempt(**code)
    assert header.read_text() == "#define OWN 42\n" and secret.exists() and not any(map(Path.exists, made))
    attempt("--no-sandbox", **code)
    assert header.read_text() != "#define OWN 42\n" and all(map(Path.exists, made))


def test_a_mount_among_the_compilers_files_is_read_only_too(attempt, lab, mechanism):
    """As a GPU container has the driver's libraries."""
    library, outside = lab.home / "tools/lib/the driver.h", lab.home / "outside.h"
    library.parent.mkdir(parents=True)
    library.touch()
    outside.write_text("#define DRIVER 42\n")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("the test has no right to mount")

    def mount_it():
        libc = ctypes.CDLL(None)
        assert libc.unshare(CLONE_NEWNS) == 0 and libc.mount(b"none", b"/", None, MS_REC | MS_PRIVATE, None) == 0
        assert libc.mount(bytes(outside), bytes(library), None, MS_BIND, None) == 0
        mechanism()

    code = {"top": f'#include "{library}"', "early": 'refuse("driver %d", DRIVER);', "preexec_fn": mount_it}
    code["env"] = stand_in_for_cc(lab, f"echo >>'{library}'")
    assert "driver 42" in attempt(**code) and outside.read_text() == "#define DRIVER 42\n"
    assert "driver 42" in attempt("--no-sandbox", **code) and outside.read_text() != "#define DRIVER 42\n"


def test_the_compiler_dies_with_its_parent(lab, mechanism):
    silent = lab.home / "tools/bin/silent"
    env = stand_in_for_cc(lab, f"echo $$ >pid; read line <{silent}") | {"TMPDIR": str(lab.home)}
    os.mkfifo(silent)
    with open(silent, "r+b", buffering=0), lab.start("train", *SMALL, env=env, preexec_fn=mechanism) as trainer:
        wait_until(lambda: trainer.poll() or [path for path in lab.home.rglob("pid") if path.read_text()])
        compiler = int(next(lab.home.rglob("pid")).read_text())
        assert is_alive(compiler)
        trainer.kill()
        wait_until(lambda: not is_alive(compiler), seconds=20)


@pytest.mark.parametrize(
    ("call", "error"), [("unshare", errno.EPERM), *itertools.product(["mount", "chroot", "prctl"], [errno.EPERM, 0])]
)
def test_a_namespace_that_lacks_a_step_is_not_trusted(autoresearch, call, error):
    """With error 0, the call claims success and does nothing."""

    def lacking():
        no_landlock_or_right_to_mount()
        answer_calls([call], error)

    assert not autoresearch.json("hardware", preexec_fn=lacking)["sandbox"]


def test_without_confinement_values_work_and_a_commits_code_is_refused(lab):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], cwd=lab.cwd, env=lab.env, check=True
        )

    def train(*options, status=0):
        return lab("train", *SMALL, "--steps", 1, "--no-record", *options, status=status, preexec_fn=no_confinement)

    assert not lab.json("hardware", preexec_fn=no_confinement)["sandbox"]
    lab("init")
    edit(lab.cwd / "train/config.h", "MATRIX_LR 0.04", "MATRIX_LR 0.02")
    git("commit", "-qam", "A value")
    edit(lab.cwd / "train/model.c", "head_loss(m, ", "(head_loss)(m, ")
    train()  # The working files are the user's own.
    train("--rev", "HEAD")
    git("commit", "-qam", "Code")
    git("checkout", "-q", "HEAD~2", "train")
    assert "no Landlock" in train("--rev", "HEAD", status=1).stderr
    train("--rev", "HEAD", "--no-sandbox")
