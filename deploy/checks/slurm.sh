#!/bin/sh
# Slurm's HealthCheckProgram: drains the node if a GPU has failed, or if no verdict can be had.
# A degraded GPU keeps working. Resuming the node is left to a person.
export PATH="${PATH:-/usr/bin:/bin}:/usr/local/bin"
node=${SLURMD_NODENAME:-$(hostname -s)}

# A node that is out of service keeps its reason, and nothing here gets in the way of a GPU reset.
[ -n "$(sinfo --noheader --nodes="$node" --states=drain,down --format=%N)" ] && exit 0

report=$(nvgpu-exporter check --exporter localhost 2>&1)
status=$?
if [ $status -eq 3 ]; then # an exporter that is away is no reason to drain: ask the driver
    report=$(nvgpu-exporter check 2>&1)
    status=$?
fi
[ $status -le 1 ] && exit 0
scontrol update NodeName="$node" State=DRAIN Reason="$(printf '%s\n' "$report" | head -n 1)"
