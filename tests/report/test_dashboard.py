"""The dashboard in tmux, against real runs on the CPU."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest

from tests.agent.lab import TINY, is_alive, wait_until
from tests.cloud.ssh_host import SSHD, SshHost, make_key
from tests.report.journals import HOSTILE, Journal
from tests.report.terminal import NO_LEAK_CHECK, Terminal

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
BRAILLE = "[\u2801-\u28ff]"

# The driver's and NVML's calls that the hardware panel comes from, for two cards.
DRIVER = """
#include <string.h>
#define GIVE(value) { *out = value; return 0; }
int cuInit(void) { return 0; }
int cuGetErrorString(void) { return 0; }
int cuDriverGetVersion(int *out) GIVE(13000)
int cuDeviceGetCount(int *out) GIVE(2)
int cuDeviceGet(int *out, int card) GIVE(card)
int cuDeviceGetName(char *out) { strcpy(out, "Made-up Card"); return 0; }
int cuDeviceTotalMem_v2(size_t *out) GIVE(80UL << 30)
int cuDeviceGetAttribute(int *out) GIVE(9)
int cuDeviceGetUuid(char *out, int card) { memset(out, card, 16); return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *out) GIVE(1 + uuid[5] - '0') // a handle is never NULL
int nvmlDeviceGetMemoryInfo(long card, long *out) { out[0] = 80L << 30; out[2] = 31L << 30; return 0; }
int nvmlDeviceGetUtilizationRates(long card, unsigned *out) GIVE(98)
int nvmlDeviceGetPowerUsage(long card, unsigned *out) { *out = 612000; return card > 1 ? 3 : 0; }
int nvmlDeviceGetEnforcedPowerLimit(long card, unsigned *out) GIVE(700000)
int nvmlDeviceGetTemperature(long card, int sensor, unsigned *out) GIVE(66 + card)
int nvmlDeviceGetCurrentClocksEventReasons(long card, long *out) GIVE(4)
"""


@pytest.fixture
def terminal(autoresearch):
    terminal = Terminal(autoresearch)
    yield terminal
    terminal.close()


@pytest.fixture
def background():
    """Processes that a test has left running on purpose."""
    pids = []
    yield pids
    for pid in filter(is_alive, pids):
        os.kill(pid, signal.SIGKILL)


def test_a_run_outlives_the_dashboard_that_started_it(lab, terminal, background):
    terminal.open("dashboard", "--agent", "--llm", "none", "--steps", 20, "--max", 500, *TINY)
    terminal.wait_for("[running]", "of 500 done")
    background.append(pid := lab.status()["pid"])
    terminal.wait_for("exp0    baseline", "Hardware", "Activity", "no LLM")
    terminal.press("q")
    terminal.wait_for("The run goes on", "exit 0")
    terminal.close()
    rows = len(lab.rows())
    wait_until(lambda: len(lab.rows()) > rows)
    assert lab.program.json("status")["runs"][0]["pid"] == pid

    terminal.open("dashboard")
    terminal.wait_for("[running]", "exp1")
    os.kill(pid, signal.SIGKILL)
    terminal.wait_for("[dead]")
    assert lab.status()["alive"] and lab.program.json("status")["state"] == "dead"


@pytest.mark.long
@pytest.mark.skipif(not os.path.exists(SSHD), reason="needs sshd")
def test_a_run_outlives_the_ssh_connection(lab, terminal, background):
    host = SshHost(lab.home / "server", lab.program.env | NO_LEAK_CHECK)
    host.boot([make_key(lab.home / "key")])
    (lab.home / "known").write_text(f"[127.0.0.1]:{host.port} {host.host_key}")
    ssh = f"ssh -t -F /dev/null -o UserKnownHostsFile=../known -o IdentitiesOnly=yes -i ../key -p {host.port} 127.0.0.1"
    dashboard = shlex.join([lab.program.path, "dashboard", "--agent", "--llm", "none", "--steps", "30", *TINY])
    try:
        terminal.open_command(f"{ssh} {shlex.quote(f'cd {lab.dir} && {dashboard}')}")
        terminal.wait_for("[running]")
        background.append(lab.status()["pid"])
        terminal.resize(160, 40)
        terminal.wait_for("exp0    baseline", "Best so far")
        host.pull_cable()
        terminal.wait_for("exit 255")
    finally:
        host.close()
    rows = len(lab.rows())
    wait_until(lambda: len(lab.rows()) > rows)
    assert lab.program.json("status")["state"] == "running"


def test_a_finished_run(lab, terminal):
    lab.run("--llm", "none", "--judge", "strict", "--no-early-stop", "--max", 3, "--steps", 30, real=True)
    rows = lab.rows()
    assert f">{rows[2]['val_bpb']}<" in (lab.results / "report.html").read_text()
    terminal.open("dashboard")
    screen = terminal.wait_for("[ended]", "3 of 3 done", ">exp2", "q leave", *(row["val_bpb"] for row in rows))
    assert re.search(BRAILLE, screen) and re.search(r"\x1b\[3\dm", terminal.screen("-e"))

    terminal.press("Down", "Enter")
    terminal.wait_for("exp1: diff")
    terminal.resize(160, 60)
    terminal.wait_for("+#define", "-#define")
    terminal.press("l", "End")
    terminal.wait_for("exp1: log", f"val_bpb:          {rows[1]['val_bpb']}")
    terminal.press("a")
    terminal.wait_for("Activity", "reached --max")
    terminal.press("Escape")
    terminal.wait_for(">exp1", "Best so far", "tok/s  steps")
    for size in ((1, 1), (12, 3), (200, 2), (3, 50), (72, 9)):
        terminal.resize(*size)
        terminal.press("Enter", "q")
    terminal.resize(44, 24)
    assert "Best so far" not in terminal.wait_for(">exp1", "Loop ─", "q leave")
    terminal.press("C-c")
    terminal.close()

    # As over ssh to a server that knows neither the terminal nor the locale.
    terminal.open("dashboard", TERM="unheard-of", LC_ALL="xx_XX.UTF-8", NO_COLOR="1")
    screen = terminal.wait_for(">exp2", "Loop ---", "***", "q leave")
    assert screen.isascii() and not re.search(r"\x1b\[3[0-7]m", terminal.screen("-e"))
    terminal.press("q")
    terminal.wait_for("exit 0")


def test_a_single_training(lab, terminal, background):
    terminal.open("dashboard", "--train", "--budget", 600, *TINY, TMPDIR=str(lab.home))
    screen = terminal.wait_for(" left", "now", "step 0")
    assert re.search(r"loss \d\.\d{3}  tok/s \d", screen)
    terminal.press("q")
    terminal.wait_for("exit 0")
    pid, events = re.search(r"pid (\d+).*--events (\S+)`", terminal.screen("-J")).groups()
    background.append(int(pid))
    terminal.close()
    terminal.open("dashboard", "--events", events)
    terminal.wait_for(" left")
    os.kill(int(pid), signal.SIGKILL)
    terminal.wait_for("ended without a result")
    terminal.close()

    terminal.open("dashboard", "--train", "--steps", 20, *TINY)
    terminal.wait_for("finished: val_bpb", "Recorded as exp0")
    terminal.press("q")
    terminal.wait_for(f"val_bpb:          {lab.rows()[0]['val_bpb']}", "exit 0")


def test_a_card_and_hostile_text(autoresearch, terminal):
    home = autoresearch.home
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", home / "libcuda.so.1"], input=DRIVER, text=True, check=True
    )
    shutil.copy(home / "libcuda.so.1", home / "libnvidia-ml.so.1")
    journal = Journal(autoresearch.cwd)
    journal.experiment(1.0, "\x1b[2J漢字" * 40)
    journal.experiment(0.9, "\x1b[2Jwiped", hypothesis=HOSTILE)
    terminal.open("dashboard", LD_LIBRARY_PATH=f"{home}:{autoresearch.env.get('LD_LIBRARY_PATH', '')}")
    terminal.wait_for(
        "0: Made-up Card", "31.0/80.0 GB", "98%", "612/700 W", "67 C  power cap", "[2Jwiped", "漢字", "$0.08"
    )
    terminal.press("c")
    terminal.wait_for("1: Made-up Card", "-/700 W", "68 C")
    terminal.press("Enter")
    terminal.wait_for("exp1: diff", "]0;x")
    assert terminal.tmux("display", "-p", "#{pane_title}").strip() != "x"


def test_it_ends_with_its_terminal(autoresearch, terminal):
    Journal(autoresearch.cwd).experiment(1.0)
    terminal.open("dashboard", **NO_LEAK_CHECK)
    terminal.wait_for("exp0")
    shell = terminal.tmux("display", "-p", "#{pane_pid}").strip()
    pid = int(subprocess.check_output(["pgrep", "-P", shell]))
    terminal.hang_up()
    wait_until(lambda: not is_alive(pid))


def test_mistakes(autoresearch, terminal):
    assert "needs a terminal" in autoresearch("dashboard", "--agent", status=1).stderr
    assert "--max is for a new run" in autoresearch("dashboard", "--max", 3, status=2).stderr
    terminal.open("dashboard")
    terminal.wait_for("no results in this folder", "exit 1")
    terminal.close()
    terminal.open("dashboard", "--agent", "--set", "DEPHT=2")
    terminal.wait_for("DEPTH", "exit 2")
