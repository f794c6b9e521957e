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
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin # Slurm sets none
export PATH

# The pid of the Slurm daemon that started us, perhaps through a site's own prolog.
find_daemon() {
    pid=$PPID
    while [ "${pid:-0}" -gt 1 ]; do
        case $(cat "/proc/$pid/comm") in slurmd | slurmstepd) echo "$pid" && return ;; esac
        pid=$(awk '/^PPid:/ { print $2 }' "/proc/$pid/status")
    done
    echo "$PPID"
}

# Slurm's own list of this node's devices. A dynamic node is known only by the options that slurmd started with.
list_devices() {
    options=$(tr '\0' '\n' <"/proc/$daemon/cmdline")
    conf=$(printf '%s\n' "$options" | awk 'last == "--conf" || sub(/^--conf=/, "") { print } { last = $0 }')
    dynamic=$(printf '%s\n' "$options" | sed -n 's/^-[bcDMsv]*Z.*/-Z/p')
    slurmd -G -N "$SLURMD_NODENAME" ${dynamic:+-Z} ${conf:+--conf "$conf"} 2>&1
}

# "<array task>|<resources per node>|<resources per task>". The prolog's variables have none of these.
# The nodes of a large job do not ask, since they would all call the controller at once.
ask_controller() {
    [ "${SLURM_JOB_NUM_NODES:-1}" -le 16 ] || return
    timeout 3 squeue --noheader --jobs "$SLURM_JOB_ID" --Format 'JobID:|,JobArrayID:|,tres-per-node:|,tres-per-task:|' |
        sed -n "s/^$SLURM_JOB_ID|//p"
}

# A line for each of the job's GPUs: its device files, and the job's share of it. Nothing unless all are certain.
# SLURM_JOB_GPUS holds places in Slurm's own list, which need be neither NVML's indexes nor minor numbers.
given_devices() {
    list_devices | awk -v wanted="$SLURM_JOB_GPUS" -v answer="$1" '
        function field(name) {
            return match($0, " " name "=[^ ]+") ? substr($0, RSTART + length(name) + 2, RLENGTH - length(name) - 2) : ""
        }
        # From "/dev/nvidia[0,2-3],/dev/nvidia5" to one file in each of files[1..n].
        function expand(text, n, item, parts, ranges, ends, i, number) {
            split("", files)
            while (match(text, /^[^,[]+(\[[0-9,-]+\])?,?/)) {
                item = substr(text, 1, RLENGTH)
                text = substr(text, RLENGTH + 1)
                sub(/\]?,?$/, "", item)
                if (split(item, parts, "[") == 1) files[++n] = item
                else for (i = 1; i <= split(parts[2], ranges, ","); i++) {
                    if (split(ranges[i], ends, "-") == 1) ends[2] = ends[1]
                    for (number = ends[1] + 0; number <= ends[2] + 0; number++) files[++n] = parts[1] number
                }
            }
            return text == "" ? n : 0
        }
        function share(file, asked, count) {
            if (!(file in parts_of)) return "1"
            if (answer == "") return "unknown"
            split(answer, asked, "|")
            if (!match(asked[2], /(shard|mps)(:[^:,]+)?[:=][0-9]+/)) return answer ~ /shard|mps/ ? "unknown" : "1"
            count = substr(asked[2], RSTART, RLENGTH)
            sub(/.*[:=]/, "", count)
            return given == 1 && count + 0 <= parts_of[file] ? count / parts_of[file] : "unknown"
        }
        / Name=(shard|mps) / && expand(field("File")) { parts_of[files[1]] = field("Count") + 0 }
        / Name=gpu / && field("File") != "" {
            n = expand(field("File"))
            # With shards, Slurm 22.05 lists each file of a MIG device as a GPU.
            if (n == 0 || files[1] ~ /nvidia-cap/) unsure = 1
            if (field("Count") + 0 == n) for (i = 1; i <= n; i++) devices[listed++] = files[i]
            else if (field("Count") + 0 == 1) devices[listed++] = files[1] "," files[n] # MultipleFiles
            else unsure = 1
        }
        END {
            given = split(wanted, places, ",")
            for (i = 1; i <= given; i++) if (!(places[i] in devices)) unsure = 1
            for (i = 1; i <= given && !unsure; i++) {
                split(devices[places[i]], files, ",")
                print devices[places[i]], share(files[1])
            }
        }'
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

# " NAME=VALUE", if there is a value.
detail() {
    [ -z "$2" ] || printf ' %s=%s' "$1" "$(printf %s "$2" | tr -s '[:space:]' _)"
}

prolog() {
    umask 022
    mkdir -p "$folder" || return
    daemon=$(find_daemon)
    programs=$(dirname "$(readlink "/proc/$daemon/exe")")
    PATH=$programs:$programs/../bin:$PATH
    answer=$(ask_controller)
    line="$SLURM_JOB_ID $SLURM_JOB_UID$(
        detail account "$SLURM_JOB_ACCOUNT"
        detail partition "$SLURM_JOB_PARTITION"
        detail array_task "$(echo "$answer" | sed -n 's/^\([0-9]*_[0-9]*\)|.*/\1/p')"
        detail sluid "$SLURM_JOB_SLUID"
    )"
    found=$(given_devices "$answer" | while read -r files share; do
        id=$(device_id "$files") && [ -n "$id" ] || exit
        echo "$id $share"
    done) && [ -n "$found" ] || return
    echo "$found" | while read -r id share; do
        # The exporter skips a name with a dot in front, so it never reads half a file.
        printf '%s share=%s\n' "$line" "$share" >"$folder/.new_$SLURM_JOB_ID" &&
            mv "$folder/.new_$SLURM_JOB_ID" "$folder/${id}_$SLURM_JOB_ID" || exit
    done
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
