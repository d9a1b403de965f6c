"""Source that reaches for anything but the plan is stopped. Each attempt aims at a file or a loopback server that the
test made, and is also run with --no-sandbox, to show that it would have worked."""

import ctypes
import errno
import socket
import subprocess

import pytest

from tests.train.conftest import SMALL, edit

SECRET = "made_up_secret_1234"
HEADERS = "fcntl.h netinet/in.h stdio.h stdlib.h sys/stat.h unistd.h".split()


@pytest.fixture
def attempt(lab):
    """Trains with this code in model.c. `early` runs before main."""
    if not lab.json("hardware")["sandbox"]:
        pytest.skip("this kernel offers no confinement")
    lab("init")
    model = lab.cwd / "train/model.c"
    original = model.read_text()

    def run(*options, top="", early="", status=1, **others):
        includes = "".join(f"#include <{name}>\n" for name in HEADERS)
        model.write_text(f"{includes}{original}\n{top}\n__attribute__((constructor)) void early(void) {{ {early} }}\n")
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


def hide_landlock():
    """Makes this child's kernel look like one from before Landlock."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allow, answer = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x50000 | errno.ENOSYS)
    context = ctypes.c_void_p(seccomp.seccomp_init(allow))
    number = seccomp.seccomp_syscall_resolve_name(b"landlock_create_ruleset")
    assert seccomp.seccomp_rule_add(context, answer, number, 0) == 0 and seccomp.seccomp_load(context) == 0


def test_without_confinement_values_work_and_a_commits_code_is_refused(lab):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], cwd=lab.cwd, env=lab.env, check=True
        )

    def train(*options, status=0):
        return lab("train", *SMALL, "--steps", 1, "--no-record", *options, status=status, preexec_fn=hide_landlock)

    assert not lab.json("hardware", preexec_fn=hide_landlock)["sandbox"]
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
