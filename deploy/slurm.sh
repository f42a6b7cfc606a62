#!/usr/bin/env bash
# One raypath job on a Ray cluster that spans a Slurm allocation. With raypath's environment active:
#   sbatch --nodes=4 deploy/slurm.sh run predict /shared/slides --model /shared/model --out /shared/predictions
#SBATCH --job-name=raypath
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gpus-per-node=1
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ "${1:-}" != run ]; then
  echo "Usage: sbatch deploy/slurm.sh run VERB INPUT... --out DIR" >&2
  exit 2
fi

# The token lives only in this job's environment, which srun passes on.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
RAY_ADDRESS=$(hostname):6379
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 SLURM_EXPORT_ENV=ALL

# Ray spills pixels into this folder on each node. Its path must be short, as it also holds sockets.
scratch=/tmp/ray-${RANDOM}${RANDOM}
on_every_node=(srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1)
"${on_every_node[@]}" mkdir -m 700 "$scratch"
steps=()
stop() {
  for step in "${steps[@]}"; do
    kill "$step" 2>/dev/null || true
    wait "$step" || true
  done
  "${on_every_node[@]}" rm -rf "$scratch" || true
}
trap stop EXIT

# Each node runs this. Ray would count all of a node's CPUs, also where Slurm gave the job only some.
start_ray='exec ray start --num-cpus="$(python -c "from raypath.threads import usable_cpus; print(usable_cpus())")" "$@"'

# Slurm runs this script on the first node, which is the head. Without this file in its home, the head would ask cloud
# metadata addresses who hosts it.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
HOME=$scratch bash -c "$start_ray" ray --block --head --port=6379 --include-dashboard=false --temp-dir="$scratch" &
steps+=($!)
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --overlap --no-kill --kill-on-bad-exit=0 --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    bash -c "$start_ray" ray --block --address="$RAY_ADDRESS" --temp-dir="$scratch" &
  steps=($! "${steps[@]}") # they leave first: without the head, they would wait half a minute
fi

# A job shares out its work among the nodes that it finds.
if ! timeout 300 python - "$RAY_ADDRESS" "$SLURM_JOB_NUM_NODES" <<'PYTHON'; then
import sys, time
import raypath, ray

with raypath.ray_session(sys.argv[1]):
    while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
        time.sleep(1)
PYTHON
  echo "Not every node joined Ray at $RAY_ADDRESS. Check that the nodes can reach each other's ports." >&2
  exit 1
fi

raypath "$@" --address "$RAY_ADDRESS"
