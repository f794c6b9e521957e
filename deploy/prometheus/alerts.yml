# Alerts for nvgpu-exporter. docs/alerts.md has a runbook for each.
#
# Severity critical is meant to page, warning to open a ticket, and info to be looked up.
# The rules exclude each other, so one cause pages once without inhibition rules. None depends on the job's name.
groups:
  - name: nvgpu-exporter.nodes
    rules:
      # A target is ours if it has served our metrics. ALERTS remembers that for as long as it stays down.
      - alert: GpuExporterDown
        expr: |
          up == 0
          and on (job, instance) (
            last_over_time(nvidia_gpu_exporter_build_info[1h])
            or ALERTS{alertname="GpuExporterDown"}
            or up{job=~".*nvgpu.*"}
          )
          unless on (job, instance) last_over_time(nvidia_gpu_driver_up[10m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The GPU exporter on {{ $labels.instance }} does not answer.
          description: Nothing watches this node's GPUs. Check the node, then the exporter's log.
          runbook: docs/alerts.md#gpuexporterdown

      # The second half carries the alert through the restarts that --exit-after-driver-down causes.
      - alert: GpuDriverDown
        expr: |
          nvidia_gpu_driver_up == 0
          or (last_over_time(nvidia_gpu_driver_up[10m]) == 0 and on (job, instance) up == 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The NVIDIA driver on {{ $labels.instance }} does not answer.
          description: No GPU of this node can be read. The exporter's /healthz and its log give the cause and the cure.
          runbook: docs/alerts.md#gpudriverdown

      # Catches a card that vanished across a restart. A new pod is a new instance, so the node's name is tried too.
      # An address that has passed to another node counts by that name alone.
      - alert: GpuCountDropped
        expr: |
          (
            nvidia_gpu_num_devices < max_over_time(nvidia_gpu_num_devices[1d])
            unless on (job, instance)
            count by (job, instance) (count by (job, instance, node) (last_over_time(nvidia_gpu_node_info[1d]))) > 1
            or nvidia_gpu_num_devices and on (job, instance) (
              nvidia_gpu_node_info * on (job, instance) group_left () max by (job, instance) (nvidia_gpu_num_devices)
              < on (job, node) group_left ()
              max_over_time(
                min by (job, node) (
                  nvidia_gpu_node_info * on (job, instance) group_left () max by (job, instance) (nvidia_gpu_num_devices)
                )[1d:10m]
              )
            )
          )
          unless on (job, instance) nvidia_gpu_health_problem{reason=~"lost|gone"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has fewer GPUs than before.'
          description: The driver lists {{ $value }}, fewer than within the last day. Compare with what lspci lists.
          runbook: docs/alerts.md#gpucountdropped

      # A GPU that the exporter may not open has no verdict, so no other rule would notice it.
      - alert: GpuHidden
        expr: |
          count without (uuid, minor_number, name) (nvidia_gpu_up == 0 unless nvidia_gpu_health_status)
          and on (job, instance) nvidia_gpu_driver_up == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter on {{ $labels.instance }} is denied access to a GPU.
          description: 'GPUs that nothing watches: {{ $value }}. Check its access to /dev/nvidia*.'
          runbook: docs/alerts.md#gpuhidden

      - alert: GpuFabricNotReady
        expr: |
          count without (uuid, minor_number, name, reason) (
            nvidia_gpu_health_problem{reason="fabric_not_ready"}
            unless on (instance, uuid) nvidia_gpu_health_status == 2
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The NVLink fabric is not ready on {{ $labels.instance }}.
          description: 'GPUs that are not registered with it: {{ $value }}. Action: {{ $labels.action }}.'
          runbook: docs/alerts.md#gpufabricnotready

      # Kafka gets no message until the driver has listed the GPUs, and that has its own alert.
      - alert: GpuPublisherFailing
        expr: |
          increase(nvidia_gpu_publish_failures_total[5m]) > 0
          unless increase(nvidia_gpu_publish_successes_total[5m]) > 0
          unless on (job, instance) last_over_time(nvidia_gpu_driver_up[10m]) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot publish to {{ $labels.publisher }}.'
          description: >-
            The scheduler has no fresh GPU state from this node. Last success:
            {{ with printf "time() - nvidia_gpu_publish_last_success_timestamp_seconds{instance=%q,publisher=%q}"
            $labels.instance $labels.publisher | query }}{{ . | first | value | humanizeDuration }} ago{{ else }}never{{ end }}.
          runbook: docs/alerts.md#gpupublisherfailing

  # A failed GPU fires exactly one of these. Its problems are in the text and not in the labels,
  # so a further symptom does not make a new alert.
  - name: nvgpu-exporter.failed
    rules:
      - alert: GpuLost
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|gone|xid_79"}
        labels:
          severity: critical
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} is lost.
          description: &problems >-
            {{ $labels.name }}, {{ $labels.uuid }}.
            {{- range printf "max by (reason, action) (nvidia_gpu_health_problem{instance=%q,uuid=%q})"
            $labels.instance $labels.uuid | query | sortByLabel "reason" }}
            Problem: {{ .Labels.reason }}, action: {{ .Labels.action }}.{{ end }}
          runbook: docs/alerts.md#gpulost

      - alert: GpuRowRemapFailed
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"row_remap_failed|xid_64"}
          unless on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|gone|xid_79"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} could not replace a bad memory row.
          description: *problems
          runbook: docs/alerts.md#gpurowremapfailed

      - alert: GpuUncorrectableEcc
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"ecc_uncorrectable|xid_(48|95|140)"}
          unless on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|gone|row_remap_failed|xid_(64|79)"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} has an uncorrectable memory error.
          description: *problems
          runbook: docs/alerts.md#gpuuncorrectableecc

      - alert: GpuFailed
        expr: |
          nvidia_gpu_health_status == 2
          unless on (instance, uuid)
          nvidia_gpu_health_problem{reason=~"lost|gone|row_remap_failed|ecc_uncorrectable|xid_(48|64|79|95|140)"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} has failed.
          description: *problems
          runbook: docs/alerts.md#gpufailed

  # These need a verdict better than failed, so they are quiet for a GPU that pages and while the driver is away.
  # Heat and load come and go: max_over_time bridges gaps of two minutes.
  - name: nvgpu-exporter.degraded
    rules:
      - alert: GpuTooHot
        expr: |
          max without (reason) (max_over_time(nvidia_gpu_health_problem{reason=~"too_hot|memory_too_hot"}[2m]))
          and on (instance, uuid) nvidia_gpu_health_status < 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} is at its own temperature limit.
          description: &action '{{ $labels.name }}, {{ $labels.uuid }}. Action: {{ $labels.action }}.'
          runbook: docs/alerts.md#gputoohot

      - alert: GpuHardwareSlowdown
        expr: |
          max without (reason) (
            max_over_time(nvidia_gpu_health_problem{reason=~"hw_slowdown|hw_thermal_slowdown|power_brake"}[2m])
          )
          and on (instance, uuid) nvidia_gpu_health_status < 2
          unless on (instance, uuid, action)
          max_over_time(nvidia_gpu_health_problem{reason=~"too_hot|memory_too_hot"}[2m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The hardware cuts the clocks of GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }}.
          description: *action
          runbook: docs/alerts.md#gpuhardwareslowdown

      # A link often comes up narrow after a reboot. The exporter has forgotten the old width then; Prometheus has not.
      - alert: GpuPcieLinkNarrow
        expr: |
          nvidia_gpu_health_status < 2
          and on (instance, uuid) (
            max_over_time(nvidia_gpu_health_problem{reason="pcie_link_narrow"}[2m])
            or (
              max_over_time(nvidia_gpu_pcie_link_width[2m])
              < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_gpu_pcie_link_width[1d:10m]))
              and max_over_time(nvidia_gpu_utilization_ratio[2m]) >= 0.5
            )
          )
        for: 5m
        labels:
          severity: warning
          action: check_link
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} has lost PCIe lanes.
          description: &check_link '{{ $labels.name }}, {{ $labels.uuid }}. Action: check_link.'
          runbook: docs/alerts.md#gpupcielinknarrow

      # A sound link corrects a stray error now and then. A recovery means that it had to be retrained.
      - alert: GpuNvlinkErrors
        expr: |
          nvidia_gpu_health_status < 2
          and on (instance, uuid) (
            increase(nvidia_gpu_nvlink_errors_total{type="recovery"}[15m]) > 0
            or increase(nvidia_gpu_nvlink_errors_total[15m]) > 100
          )
          unless on (instance, uuid) nvidia_gpu_health_problem{reason="nvlink_down"}
        for: 5m
        labels:
          severity: warning
          action: check_link
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} has NVLink errors.
          description: *check_link
          runbook: docs/alerts.md#gpunvlinkerrors

      # Whatever has no alert of its own. The Xids left out are those that leave a GPU ok.
      - alert: GpuDegraded
        expr: |
          nvidia_gpu_health_status == 1
          and on (instance, uuid) (
            nvidia_gpu_health_problem{
              reason!~"too_hot|memory_too_hot|hw_slowdown|hw_thermal_slowdown|power_brake|pcie_link_narrow|fabric_not_ready"
            }
            unless nvidia_gpu_health_problem{reason=~"xid_.*", action=~"check_app|check_logs"}
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} is degraded.
          description: *problems
          runbook: docs/alerts.md#gpudegraded

  - name: nvgpu-exporter.notices
    rules:
      # By the timestamp: the first Xid of a kind starts a new counter, in which increase() sees nothing.
      - alert: GpuXid
        expr: |
          time() - nvidia_gpu_xid_last_timestamp_seconds < 600
          unless on (instance, uuid) nvidia_gpu_health_status == 2
        labels:
          severity: info
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} reported Xid {{ $labels.xid }}.
          description: *problems
          runbook: docs/alerts.md#gpuxid

      # The memory floor leaves out display servers and daemons, which sit on every GPU.
      - alert: GpuHeldIdle
        expr: |
          rate(nvidia_gpu_workload_idle_seconds_total[15m]) > 0.98 * rate(nvidia_gpu_workload_held_seconds_total[15m])
          and nvidia_gpu_workload_held_seconds_total
          unless nvidia_gpu_workload_memory_used_bytes < 256 * 2^20
          unless on (instance, uuid, gpu_instance)
          rate(nvidia_gpu_workload_busy_seconds_total[15m]) > 0.02 * rate(nvidia_gpu_workload_held_seconds_total[15m])
        for: 3h
        labels:
          severity: info
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} has been held idle for 3 hours.
          description: &holder >-
            Ask its holder to free it.
            {{- with $labels.pod }} Pod: {{ $labels.namespace }}/{{ . }}.{{ end }}
            {{- with $labels.slurm_job }} Slurm job: {{ . }}.{{ end }}
            {{- with $labels.container }} Container: {{ . }}.{{ end }}
            {{- with $labels.user }} User: {{ . }}.{{ end }}
            {{- with $labels.command }} Command: {{ . }}.{{ end }}
          runbook: docs/alerts.md#gpuheldidle

      - alert: GpuAllocatedUnused
        expr: |
          nvidia_gpu_allocation_info
          and on (instance, uuid) nvidia_gpu_up == 1
          unless on (instance, uuid, gpu_instance) rate(nvidia_gpu_workload_held_seconds_total[15m]) > 0
          unless on (instance, uuid) max_over_time(nvidia_gpu_utilization_ratio[15m]) > 0.02
        for: 3h
        labels:
          severity: info
        annotations:
          summary: GPU {{ or $labels.minor_number $labels.uuid }} on {{ $labels.instance }} is allocated, and has run nothing for 3 hours.
          description: *holder
          runbook: docs/alerts.md#gpuallocatedunused
