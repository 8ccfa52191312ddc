"""A sweep on Slurm whose job is pre-empted, and then warned of its time limit. ``slurm.sh`` runs this."""

import shutil
import subprocess

from sb3_control.runs.directory import Run
from tests.helpers import episodes_done, start, timeless, tiny, train_run, wait_for

from .common import OUTPUTS

SETTINGS = [*tiny("ppo"), "seed=1", "episodes=400", "console=quiet"]


def main():
    folder = OUTPUTS / "slurm"
    shutil.rmtree(folder, ignore_errors=True)
    sweep, job = (
        start("-m", *SETTINGS, "hydra/launcher=slurm", f"hydra.sweep.dir={folder}"),
        folder / "algo-ppo_seed-1",
    )

    def resumes():
        return (job / "train.log").read_text().count("Resuming")

    wait_for(lambda: episodes_done(job) > 5)
    job_id = subprocess.check_output(["squeue", "-h", "-o", "%A"], text=True).strip()
    subprocess.run(["sbatch", "-p", "urgent", "-o", "/dev/null", "--wrap", "sleep 1"], check=True)
    wait_for(lambda: resumes() == 1, 400)
    subprocess.run(["scancel", "--signal=USR2", job_id], check=True)
    print(sweep.communicate(timeout=600)[0])
    equal = timeless(Run(job)) == timeless(train_run(folder / "uninterrupted", *SETTINGS))
    print(f"Exit status {sweep.returncode}, {resumes()} resumes, scores as if uninterrupted: {equal}")
    raise SystemExit(0 if equal and resumes() == 2 and not sweep.returncode else 1)


if __name__ == "__main__":
    main()
