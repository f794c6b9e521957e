#!/bin/sh
# Slurm's HealthCheckProgram: drains the node if a GPU has failed, or if the driver is down.
# It never drains for a degraded GPU, nor for a driver that is starting, slow or released. It ends within Slurm's 60 s.

# Set this to "yes" to resume a node that this script drained, once all of its GPUs are ok again.
resume=${NVGPU_SLURM_RESUME:-no}
exporter=${NVGPU_SLURM_EXPORTER:-localhost}

node=${SLURMD_NODENAME:-$(hostname -s)}

# Slurm throws this script's output away.
give_up() {
    message="the Slurm health check cannot drain or resume $node: $1"
    echo "$message" >&2
    logger --tag nvgpu-exporter --priority daemon.err -- "$message"
    exit 1
}

# slurmd gives no PATH. Wherever Slurm is installed, its commands are in the bin/ beside slurmd's sbin/.
PATH=${PATH:-/usr/bin:/bin}:/usr/local/bin:/opt/nvgpu-exporter/bin
pid=$PPID
while [ "${pid:-0}" -gt 1 ]; do # a script of the site's may be between slurmd and this one
    program=$(readlink "/proc/$pid/exe")
    case $program in */slurmd | */"slurmd (deleted)") PATH=${program%/*/*}/bin:$PATH && break ;; esac
    pid=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$pid/status")
done
export PATH
for program in sinfo scontrol nvgpu-exporter; do
    command -v $program >/dev/null || give_up "$program is not in $PATH; add its folder to PATH in $0"
done

update_node() { said=$(timeout 5 scontrol update NodeName="$node" "$@" 2>&1) || give_up "scontrol failed: $said"; }

# Each sets $source, $status and $line. Status 124 or 137 means that the time was up.
ask() {
    report=$(timeout --kill-after=1 "$@" 2>&1)
    status=$?
    line=$(printf '%s\n' "$report" | head -n 1)
}
ask_exporter() { source=nvgpu-exporter; ask 7 nvgpu-exporter check --exporter "$exporter" --wait 0; }
ask_driver() { source=nvgpu-check; ask 38 nvgpu-exporter check --wait 30s; }
is_temporary() {
    case "$status $line" in
    124\ * | 137\ * | 3\ *"(starting)"* | 3\ *"(slow)"* | 3\ *"driver is released"*) return 0 ;;
    *) return 1 ;;
    esac
}

# A node that is out of service keeps its reason. Only the source that drained it may resume it: the driver alone
# does not know of an earlier Xid.
reason=$(timeout 5 sinfo --noheader --nodes="$node" --states=drain,down --format=%E) || give_up "sinfo failed"
if [ -n "$reason" ]; then
    case "$resume $reason" in
    "yes nvgpu-exporter: "*) ask_exporter ;;
    "yes nvgpu-check: "*) ask_driver ;;
    *) exit 0 ;;
    esac
    [ $status -eq 0 ] && update_node State=RESUME
    exit 0
fi

ask_exporter
if [ $status -eq 3 ] && ! is_temporary; then # an exporter that is away is no reason to drain
    ask_driver
fi
if [ $status -le 1 ] || is_temporary; then
    exit 0
fi
[ "$resume" = yes ] && line="$source: $line"
update_node State=DRAIN Reason="$line"
