#!/usr/bin/env bash
# From a checkout on a shared filesystem, after `make install`:
#   sbatch cluster/slurm.sbatch --config jobs/configs/base-35m.yaml --data SHARDS --out RUN
# Shortly before the time limit the run saves and the job is queued again, where it resumes.
#SBATCH --job-name=actwise
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export PATH="$PWD/.venv/bin:$PATH" RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
address="$(hostname --ip-address | cut -d' ' -f1):6379"
export RAY_AUTH_TOKEN
node=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_ON_NODE" --block)

ray start --head --port=6379 --include-dashboard=false "${node[@]}" &
until ray status --address="$address" >/dev/null 2>&1; do sleep 2; done
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        ray start --address="$address" "${node[@]}" &
fi

export RAY_ADDRESS="$address"
python - <<'PYTHON'
import os, time, ray

ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(2)
PYTHON

python jobs/pretrain.py "$@" &
driver=$!
trap 'kill -TERM "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$driver"
