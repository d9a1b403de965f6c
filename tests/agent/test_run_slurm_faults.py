"""`run --executor slurm` against scripts that answer as Slurm's source does."""

import os

from tests.support.files import write_script

# The third try is accepted, but its reply is lost.
SBATCH = """
[ -z "$SBATCH_WAIT" ] || exit 1
echo "$@" >> ~/sbatch.calls
case $(wc -l < ~/sbatch.calls) in
1) why='Slurm backup controller in standby mode' ;;
2) why='Rate limit exceeded, please retry later' ;;
*) why='Socket timed out on send/recv operation'; for script; do :; done; echo "$script" > ~/queued ;;
esac
echo "sbatch: error: Batch job submission failed: $why" >&2
exit 1
"""
# A list of states matches no job that has a flag. An earlier try has ended. The job runs once it has been seen.
SQUEUE = """
case " $* " in *" --clusters=other "*) echo 'CLUSTER: other' ;; *) exit ;; esac
case " $* " in *" --states=all "*) ;; *) exit ;; esac
[ -z "$SQUEUE_PARTITION" ] || exit 0
echo CANCELLED
[ -f ~/queued ] || exit 0
echo RESV_DEL_HOLD
setsid --fork sh -c 'sleep 0.5; sh "$(cat ~/queued)"' > /dev/null 2>&1
"""


def test_a_job_is_submitted_once_through_refusals_flags_and_variables(lab):
    tools = lab.home / "slurm"
    write_script(tools / "sbatch", SBATCH)
    write_script(tools / "squeue", SQUEUE)
    write_script(tools / "scancel", "")
    write_script(tools / "srun", 'while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"')
    env = {"PATH": f"{tools}{os.pathsep}{lab.program.env['PATH']}", "SQUEUE_PARTITION": "debug", "SBATCH_WAIT": "1"}
    options = ["--slurm-option=-Mother", "--judge", "strict", "--llm", "none", "--max", 1]
    lab.run("--executor", "slurm", *options, env=env)
    assert lab.statuses() == ["baseline"] and len(lab.calls()) == 1
    assert len((lab.home / "sbatch.calls").read_text().splitlines()) == 3
