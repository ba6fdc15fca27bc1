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
export RAY_AUTH_TOKEN
# The host's name may stand for 127.0.1.1. Set HEAD_IP if its first address is the wrong network's.
head_ip=${HEAD_IP:-$(hostname --all-ip-addresses | cut -d' ' -f1)}
address="$head_ip:6379"
gpus=${SLURM_GPUS_ON_NODE:-0}
node=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" --block)
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT

ray start --head --node-ip-address="$head_ip" --port=6379 --include-dashboard=false "${node[@]}" &
head=$!
until (: >"/dev/tcp/$head_ip/6379") 2>/dev/null; do
    kill -0 "$head" 2>/dev/null || { echo "Ray's head did not start." >&2 && exit 1; }
    sleep 1
done
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --exclude="$SLURMD_NODENAME" --kill-on-bad-exit ray start --address="$address" "${node[@]}" &
fi

# The job waits for the other nodes by itself, since it asks for all their GPUs.
workers=$((SLURM_JOB_NUM_NODES * (gpus > 0 ? gpus : 1)))
RAY_ADDRESS="$address" python jobs/pretrain.py --workers "$workers" "$@" &
driver=$!
trap 'kill -TERM "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
status=0
wait -n || status=$?
if kill -0 "$driver" 2>/dev/null; then
    echo "A Ray node ended before the job did." >&2
    exit 1
fi
exit "$status"
