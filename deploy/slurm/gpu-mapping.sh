#!/bin/sh
# Slurm's Prolog and Epilog: tells nvgpu-exporter which GPUs a job was given. In slurm.conf:
#
#   Prolog=/etc/slurm/gpu-mapping.sh
#   Epilog=/etc/slurm/gpu-mapping.sh
#   PrologFlags=Alloc,Contain
#
# Slurm drains a node whose prolog fails or hangs. So this always exits with 0, within about ten seconds.

folder=${NVGPU_SLURM_MAPPING_DIR:-/run/nvgpu-slurm}
driver=${NVGPU_PATH_PROCFS:-/proc}/driver
# Slurm sets no PATH. Its slurmd is beside the program that started us.
PATH=$(dirname "$(readlink "/proc/$PPID/exe")"):/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH

# The device files of each of the job's GPUs, one GPU to a line. SLURM_JOB_GPUS holds places in Slurm's own list,
# which need be neither NVML's indexes nor minor numbers.
device_files() {
    slurmd -G -N "$SLURMD_NODENAME" 2>&1 | awk -v wanted=",$SLURM_JOB_GPUS," '
        / Name=gpu / && match($0, / File=[^ ]+/) {
            files = substr($0, RSTART + 6, RLENGTH - 6)
            # With shards, Slurm 22.05 lists each file of a MIG device as a GPU. Then no place can be trusted.
            if (files ~ /^[^,]*nvidia-cap/) garbled = 1
            if (index(wanted, "," place++ ",")) found = found files "\n"
        }
        END { if (!garbled) printf "%s", found }'
}

# From "/dev/nvidia2" to that GPU's UUID. A MIG device has more files, and gets ".<GPU instance>" too.
device_id() {
    gpu=${1%%,*}
    uuid=$(awk -v minor="${gpu##*/nvidia}" '
        FNR == 1 { uuid = number = "" }
        /^GPU UUID:/ { uuid = $3 }
        /^Device Minor:/ { number = $3 }
        uuid ~ /^GPU-[0-9a-f]/ && number == minor { print uuid; exit }' "$driver"/nvidia/gpus/*/information)
    [ -n "$uuid" ] || return
    case $1 in
    *nvidia-cap*)
        awk -v uuid="$uuid" -v minor="${1##*nvidia-cap}" '
            $2 == minor && match($1, /gi[0-9]+/) { print uuid "." substr($1, RSTART + 2, RLENGTH - 2) }
        ' "$driver/nvidia-caps/mig-minors"
        ;;
    *) echo "$uuid" ;;
    esac
}

prolog() {
    umask 022
    mkdir -p "$folder" || return
    device_files | while read -r files; do
        id=$(device_id "$files")
        # The exporter skips a name with a dot in front, so it never reads half a file.
        [ -n "$id" ] && echo "$SLURM_JOB_ID $SLURM_JOB_UID" >"$folder/.new_$SLURM_JOB_ID" &&
            mv "$folder/.new_$SLURM_JOB_ID" "$folder/${id}_$SLURM_JOB_ID"
    done
    set -- "$folder"/*_"$SLURM_JOB_ID"
    [ -e "$1" ]
}

work() {
    case $SLURM_SCRIPT_CONTEXT in
    prolog_slurmd) [ -z "$SLURM_JOB_GPUS" ] || prolog ;;
    epilog_slurmd) rm -f "$folder"/*_"$SLURM_JOB_ID" ;;
    esac || logger -t nvgpu-exporter "$SLURM_SCRIPT_CONTEXT of job $SLURM_JOB_ID could not update $folder"
}

# A process that is stuck in the driver cannot be killed, so the work is watched and never waited for.
# It must not hold our output open either, since Slurm reads that to its end.
exec </dev/null >/dev/null 2>&1
work &
tenths=${NVGPU_SLURM_TIMEOUT_TENTHS:-100}
while kill -0 $! 2>/dev/null && [ "$tenths" -gt 0 ]; do
    sleep 0.1
    tenths=$((tenths - 1))
done
exit 0
