"""train --gpus, with CPU ranks over loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.agent.slurm_cluster import Cluster, private_network
from tests.support.files import read_safetensors
from tests.train.conftest import RICH, SMALL, STEADY, wait_for_step

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_rank(lab, rank, port, *options):
    """As torchrun would, with its own store on the port before ours."""
    env = {"WORLD_SIZE": 2, "RANK": rank, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "MASTER_PORT": port - 1}
    env = {name: str(value) for name, value in env.items()} | {"MASTER_ADDR": "127.0.0.1"}
    return lab.start("train", *SMALL, *RICH, *options, env=env, **PIPES)


def ranks_of(process):
    """The launcher's other ranks. Once it trains, it has no other children."""

    def parent(stat):
        try:
            return int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return 0

    return sorted(int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if parent(stat) == process.pid)


def test_four_ranks_compute_what_one_does_and_record_once(lab):
    alone = lab.json("train", *STEADY, *RICH, "--no-record")
    done = lab("train", *STEADY, *RICH, "--gpus", 4, "--save", "model", "--json")
    summary = json.loads(done.stdout)
    assert summary["val_bpb"] == pytest.approx(alone["val_bpb"], rel=1e-5)
    assert summary["protocol"]["gpus"] == 4 and summary["total_tokens_M"] == alone["total_tokens_M"]
    assert done.stderr.count("step 00000") == 1
    assert len((lab.cwd / "results/tiny/results.tsv").read_text().splitlines()) == 2
    # The split evaluation scored the same rows as one process does.
    assert lab.json("eval", "model")["val_bpb"] == pytest.approx(summary["val_bpb"], rel=1e-6)


def test_resuming_brings_back_every_ranks_share_of_the_state(lab):
    lab("train", *SMALL, *RICH, "--steps", 8, "--gpus", 2, "--save", "straight")
    lab("train", *SMALL, *RICH, "--steps", 8, "--gpus", 2, "--save", "half", "--stop-after", 4)
    lab("train", "--resume", "half", "--gpus", 2, "--save", "resumed")
    assert read_safetensors(lab.cwd / "resumed")[1] == read_safetensors(lab.cwd / "straight")[1]


def test_ranks_from_a_launcher_stop_together_and_ignore_strangers(lab):
    port = free_port()
    leader = start_rank(lab, 0, port, "--budget", 0.05, "--json")
    while leader.poll() is None:
        try:
            with socket.create_connection(("127.0.0.1", port)) as stranger:
                stranger.sendall(b"GET / HTTP/1.0\r\n\r\n" * 20)
            break
        except ConnectionRefusedError:
            time.sleep(0.02)
    other = start_rank(lab, 1, port, "--budget", 0.05, "--json")
    assert other.communicate(timeout=120) == ("", "") and other.returncode == 0
    assert json.loads(leader.communicate(timeout=120)[0])["status"] == "ok"


def test_a_rank_with_another_plan_is_refused(lab):
    port = free_port()
    ranks = [start_rank(lab, rank, port, "--steps", 5, "--set", f"MATRIX_LR=0.0{rank + 1}") for rank in (0, 1)]
    errors = [rank.communicate(timeout=120)[1] for rank in ranks]
    assert "rank 1 ended" in errors[0] and "rank 1: it has plan" in errors[1]
    assert [rank.returncode for rank in ranks] == [1, 1]


def test_bad_input_is_told_once(lab):
    assert lab("train", "--gpus", 3, "--set", "DPETH=1", status=2).stderr.count("DPETH") == 1
    assert (
        "8 rows, which 3 ranks cannot share equally; use one such as 288"
        in lab("train", *SMALL, "--gpus", 3, status=1).stderr
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (signal.SIGKILL, "ended before the job was done"),
        pytest.param(signal.SIGSTOP, "silent for 30 s", marks=pytest.mark.long),
    ],
)
def test_a_lost_rank_ends_the_job_within_a_minute(lab, fault, message):
    with lab.start("train", *SMALL, "--budget", 1000, "--gpus", 4, **PIPES) as process:
        wait_for_step(process)
        ranks = ranks_of(process)
        os.kill(ranks[1], fault)
        assert f"rank 2 {'has been ' * (fault == signal.SIGSTOP)}{message}" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and not any(Path(f"/proc/{pid}").exists() for pid in ranks)


def test_the_others_end_when_rank_0_dies(lab):
    port = free_port()
    leader, other = (start_rank(lab, rank, port, "--budget", 1000) for rank in (0, 1))
    wait_for_step(leader)
    leader.kill()
    leader.communicate()
    assert "rank 0 ended" in other.communicate(timeout=60)[1] and other.returncode == 1


@pytest.mark.long
@pytest.mark.parametrize(
    "launcher",
    [
        "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2",
        "torchrun --no-python --nproc-per-node 2 --master-addr 127.0.0.1 --master-port PORT",
    ],
)
def test_under_a_real_launcher(lab, launcher):
    words = launcher.replace("PORT", str(free_port())).split()
    if not shutil.which(words[0]):
        pytest.skip(f"needs {words[0]}")
    command = [*words, lab.path, "train", *map(str, SMALL), "--steps", "4", "--json"]
    done = subprocess.run(
        command,
        cwd=lab.cwd,
        env=lab.env | {"AUTORESEARCH_PORT": str(free_port())},
        timeout=300,
        check=True,
        text=True,
        stdout=subprocess.PIPE,
    )
    assert json.loads(done.stdout)["protocol"]["gpus"] == 2


@pytest.mark.long
def test_under_srun(lab):
    if os.geteuid() != 0 or not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "ip"])):
        pytest.skip("needs root, and the packages slurm-wlm, munge and iproute2")
    command = ["srun", "--ntasks", "2", lab.path, "train", *map(str, SMALL), "--steps", "4", "--json"]
    with private_network(), tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.start()
            out = subprocess.check_output(command, cwd=lab.cwd, env=lab.env | cluster.env, timeout=300)
        finally:
            cluster.stop()
    assert json.loads(out)["protocol"]["gpus"] == 2
