# Alerts for nvgpu-exporter. docs/alerts.md has a runbook for each.
#
# Severity critical is meant to page, warning to open a ticket, and info to be looked up.
# The rules exclude each other, so one cause pages once without inhibition rules. None depends on the job's name.
# Nodes that push can share an instance label, so a node's series are matched on all their labels, and a GPU's by UUID.
#
# The links point at the Compose stack: http://localhost:9090/user/ for docs/, and http://localhost:3000/ for Grafana.
# Replace these two prefixes with your own addresses.
#
# A GPU's index, PCI address, next steps and affected owners are looked up by the text, never joined in the expression.
# So an alert fires even if they are missing, and stays the same alert when they change.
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
          unless last_over_time(nvidia_gpu_driver_up[10m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The GPU exporter on {{ $labels.instance }} does not answer.
          description: Nothing watches this node's GPUs. Check the node, then the exporter's log.
          runbook: docs/alerts.md#gpuexporterdown
          runbook_url: http://localhost:9090/user/alerts.md#gpuexporterdown
          dashboard_url: &fleet_dashboard >-
            http://localhost:3000/d/nvgpu-fleet?
            {{- range printf "group by (node) (last_over_time(nvidia_gpu_node_info{instance=%q}[1d]))" $labels.instance
            | query | sortByLabel "node" }}var-node={{ .Labels.node | urlquery }}&{{ end }}

      # When a node that pushes dies, its series just stop, and their last samples grow old until Prometheus drops them
      # after five minutes. ALERTS carries the alert on from there. A target that is removed on purpose, as in a pause by
      # the GPU Operator, is marked stale at once, so it never grows old.
      - alert: GpuNodeSilent
        expr: |
          (
            time() - timestamp(nvidia_gpu_node_info) > 120
            or last_over_time(nvidia_gpu_node_info[1d]) * 0
            and ignoring (node, exported_node) (time() - timestamp(up) > 120 and up == 0)
            or last_over_time(nvidia_gpu_node_info[1d]) * 0
            and on (job, instance, cluster, node) ALERTS{alertname="GpuNodeSilent"}
            unless ignoring (node, exported_node) (time() - timestamp(up) <= 120 and up == 0)
          )
          unless on (cluster, node) time() - timestamp(nvidia_gpu_node_info) <= 120
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Nothing has come from the GPU node {{ $labels.node }} for five minutes.
          description: The node, its network or the agent that pushes its metrics is down. Nothing watches its GPUs.
          runbook: docs/alerts.md#gpunodesilent
          runbook_url: http://localhost:9090/user/alerts.md#gpunodesilent
          dashboard_url: *fleet_dashboard

      - alert: GpuInstanceShared
        expr: count without (node, exported_node) (nvidia_gpu_node_info) > 1 and up
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} GPU nodes have the same labels, with the instance {{ $labels.instance }}.'
          description: Their driver and node series overwrite each other. Give each node an instance label of its own.
          runbook: docs/alerts.md#gpuinstanceshared
          runbook_url: http://localhost:9090/user/alerts.md#gpuinstanceshared
          dashboard_url: *fleet_dashboard

      # A driver that has stalled may come back, so it has the node's two alerts instead.
      # The second half carries the alert through the restarts that --exit-after-driver-down causes.
      - alert: GpuDriverDown
        expr: |
          (nvidia_gpu_driver_up == 0 unless ignoring (reason, action) nvidia_gpu_node_problem{reason="driver_stalled"})
          or (last_over_time(nvidia_gpu_driver_up[10m]) == 0 and up == 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The NVIDIA driver on {{ $labels.instance }} does not answer.
          description: No GPU of this node can be read. The exporter's /healthz and its log give the cause and the cure.
          runbook: docs/alerts.md#gpudriverdown
          runbook_url: http://localhost:9090/user/alerts.md#gpudriverdown
          dashboard_url: *fleet_dashboard

      - alert: GpuNodeFailed
        expr: |
          nvidia_gpu_node_health_status == 2
          unless (
            nvidia_gpu_driver_up == 0 unless ignoring (reason, action) nvidia_gpu_node_problem{reason="driver_stalled"}
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The GPU node {{ $labels.instance }} has failed.
          description: &node_problems >-
            The fault belongs to no GPU that the driver lists.
            {{- range printf "group by (reason) (nvidia_gpu_node_problem{instance=%q})" $labels.instance
            | query | sortByLabel "reason" }} Problem: {{ .Labels.reason }}.{{ end }}
            {{- range printf "sort(min by (action) (nvidia_gpu_node_next_step{instance=%q}))" $labels.instance | query }}
            Step {{ .Value }}: {{ .Labels.action }}.{{ end }}
          runbook: docs/alerts.md#gpunodefailed
          runbook_url: http://localhost:9090/user/alerts.md#gpunodefailed
          dashboard_url: *fleet_dashboard

      - alert: GpuNodeDegraded
        expr: |
          nvidia_gpu_node_health_status == 1
          unless (
            nvidia_gpu_driver_up == 0 unless ignoring (reason, action) nvidia_gpu_node_problem{reason="driver_stalled"}
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The GPU node {{ $labels.instance }} is degraded.
          description: *node_problems
          runbook: docs/alerts.md#gpunodedegraded
          runbook_url: http://localhost:9090/user/alerts.md#gpunodedegraded
          dashboard_url: *fleet_dashboard

      # For a GPU that vanished across a restart on a node that keeps no history. With one, the exporter decides.
      # A new pod is a new instance, so the node's name is tried too.
      # An address that has passed to another node counts by that name alone, and one that nodes share not at all.
      - alert: GpuCountDropped
        expr: |
          (
            nvidia_gpu_num_devices < max_over_time(nvidia_gpu_num_devices[1d])
            unless ignoring (node) count without (node) (last_over_time(nvidia_gpu_node_info[1d])) > 1
            or nvidia_gpu_num_devices and ignoring (node, exported_node) (
              nvidia_gpu_node_info * ignoring (node, exported_node) group_left () (
                max without (node) (nvidia_gpu_num_devices) and count without (node, exported_node) (nvidia_gpu_node_info) == 1
              )
              < on (job, cluster, node) group_left ()
              max_over_time(
                min by (job, cluster, node) (
                  nvidia_gpu_node_info * ignoring (node, exported_node) group_left () (
                    max without (node) (nvidia_gpu_num_devices) and count without (node, exported_node) (nvidia_gpu_node_info) == 1
                  )
                )[1d:10m]
              )
            )
          )
          unless ignoring (uuid, minor_number, name, reason, action) nvidia_gpu_health_problem{reason=~"lost|fell_off_bus|gone|missing|xid_79"}
          unless nvidia_gpu_node_health_status == 2
          unless ignoring (uuid, minor_number, name) nvidia_gpu_asleep == 1
          unless ignoring (source) nvidia_gpu_source_up{source="history"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has fewer GPUs than before.'
          description: The driver lists {{ $value }}, fewer than within the last day. Compare with what lspci lists.
          runbook: docs/alerts.md#gpucountdropped
          runbook_url: http://localhost:9090/user/alerts.md#gpucountdropped
          dashboard_url: *fleet_dashboard

      # A GPU that the exporter may not open, or has no time to read, has no verdict. No other rule would notice it.
      - alert: GpuHidden
        expr: |
          count without (uuid, minor_number, name) (
            nvidia_gpu_up == 0 unless nvidia_gpu_health_status unless nvidia_gpu_asleep == 1
          )
          and nvidia_gpu_driver_up == 1
          unless ignoring (reason, action) nvidia_gpu_node_problem{reason="driver_stalled"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter on {{ $labels.instance }} cannot read a GPU.
          description: 'GPUs that nothing watches: {{ $value }}. Either access to /dev/nvidia* is denied, or the driver is too slow.'
          runbook: docs/alerts.md#gpuhidden
          runbook_url: http://localhost:9090/user/alerts.md#gpuhidden
          dashboard_url: *fleet_dashboard

      # A GPU that is read gets no ok while a health rule fails, or the history cannot be loaded.
      - alert: GpuNoVerdict
        expr: |
          count without (uuid, minor_number, name) (
            nvidia_gpu_up == 1 unless nvidia_gpu_health_status unless nvidia_gpu_asleep == 1
          )
          unless ignoring (priority) max_over_time(nvidia_gpu_readings_skipped{priority="vital"}[2m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The exporter on {{ $labels.instance }} reads a GPU, and cannot say whether it is ok.
          description: >-
            GPUs with no verdict: {{ $value }}.
            {{- if printf "increase(nvidia_gpu_rule_errors_total{instance=%q}[15m]) > 0" $labels.instance | query }}
            A health rule fails; the exporter's log has the error.
            {{- else }} nvgpu-exporter check gives the cause.{{ end }}
          runbook: docs/alerts.md#gpunoverdict
          runbook_url: http://localhost:9090/user/alerts.md#gpunoverdict
          dashboard_url: *fleet_dashboard

      # A slow driver costs readings, the extra ones first. This fires once owners or temperatures are missing.
      - alert: GpuDriverSlow
        expr: |
          max without (priority) (max_over_time(nvidia_gpu_readings_skipped{priority=~"vital|core"}[2m])) > 0
          and nvidia_gpu_driver_up == 1
          unless ignoring (reason, action) nvidia_gpu_node_problem{reason="driver_stalled"}
          unless count without (uuid, minor_number, name) (nvidia_gpu_up == 0)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The NVIDIA driver on {{ $labels.instance }} is too slow to be read in full.
          description: Readings are missing, such as the owners of GPUs. No GPU is blamed for that.
          runbook: docs/alerts.md#gpudriverslow
          runbook_url: http://localhost:9090/user/alerts.md#gpudriverslow
          dashboard_url: *fleet_dashboard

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
          runbook_url: http://localhost:9090/user/alerts.md#gpufabricnotready
          dashboard_url: *fleet_dashboard

      # Kafka gets no message until the driver has listed the GPUs, and that has its own alert.
      # ALERTS carries a failure on until a write succeeds, however seldom the exporter publishes.
      - alert: GpuPublisherFailing
        expr: |
          (
            increase(nvidia_gpu_publish_failures_total[5m]) > 0
            or 0 * nvidia_gpu_publish_failures_total and on (instance, publisher) ALERTS{alertname="GpuPublisherFailing"}
          )
          unless increase(nvidia_gpu_publish_successes_total[5m]) > 0
          unless ignoring (publisher) last_over_time(nvidia_gpu_driver_up[10m]) == 0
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
          runbook_url: http://localhost:9090/user/alerts.md#gpupublisherfailing
          dashboard_url: *fleet_dashboard

  # A failed GPU fires exactly one of these. Its problems are in the text and not in the labels,
  # so a further symptom does not make a new alert.
  # An affected pod or container that equals the alert's own label is the exporter's, which Prometheus has filled in.
  - name: nvgpu-exporter.failed
    rules:
      - alert: GpuLost
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|fell_off_bus|gone|missing|xid_79"}
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} is lost.
          description: &problems >-
            {{ $labels.name }}, {{ $labels.uuid }}
            {{- range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- with .Labels.pci_bus_id }}, PCI {{ . }}{{ end }}
            {{- with or .Labels.exported_node .Labels.node }}, node {{ . }}{{ end }}{{ end }}.
            {{- $last := "" }}
            {{- range printf "nvidia_gpu_problem_victim{instance=%q,uuid=%q}" $labels.instance $labels.uuid | query
            | sortByLabel "user" | sortByLabel "container" | sortByLabel "exported_container"
            | sortByLabel "pod" | sortByLabel "exported_pod" | sortByLabel "slurm_job" }}
            {{- $who := "" }}
            {{- with .Labels.command }}{{ $who = print "command " . }}{{ end }}
            {{- with .Labels.user }}{{ $who = print "user " . }}{{ end }}
            {{- with or .Labels.exported_container (and (ne .Labels.container $labels.container) .Labels.container) }}
            {{- $who = print "container " . }}{{ end }}
            {{- $namespace := or .Labels.exported_namespace .Labels.namespace }}
            {{- with or .Labels.exported_pod (and (ne .Labels.pod $labels.pod) .Labels.pod) }}
            {{- $who = print "pod " $namespace "/" . }}{{ end }}
            {{- with .Labels.slurm_job }}{{ $who = print "job " . }}{{ end }}
            {{- if and $who (ne $who $last) }}{{ if $last }},{{ else }} Affected:{{ end }} {{ $who }}{{ $last = $who }}{{ end }}
            {{- end }}{{ if $last }}.{{ end }}
            {{- range printf "min by (reason) (nvidia_gpu_problem_since_timestamp_seconds{instance=%q,uuid=%q})"
            $labels.instance $labels.uuid | query | sortByLabel "reason" }}
            Problem: {{ .Labels.reason }}, since {{ humanizeTimestamp .Value | reReplaceAll ":[0-9.]+ [+]0000" "" }}.{{ end }}
            {{- range printf "sort(min by (action) (nvidia_gpu_next_step{instance=%q,uuid=%q}))"
            $labels.instance $labels.uuid | query }}
            Step {{ .Value }}: {{ .Labels.action }}
            {{- if eq .Labels.action "reset_gpu" }}, with `nvgpu-exporter reset {{ $labels.uuid }}`{{ end }}.
            {{- else }}{{ with $labels.action }} Action: {{ . }}.{{ end }}{{ end }}
          runbook: docs/alerts.md#gpulost
          runbook_url: http://localhost:9090/user/alerts.md#gpulost
          dashboard_url: &gpu_dashboard >-
            http://localhost:3000/d/nvgpu-gpu?var-gpu={{ $labels.uuid | urlquery }}
            {{- range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- with .Labels.node }}&var-node={{ . | urlquery }}{{ end }}{{ end }}

      - alert: GpuRowRemapFailed
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"row_remap_failed|xid_64"}
          unless on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|fell_off_bus|gone|missing|xid_79"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} could not replace a bad memory row.
          description: *problems
          runbook: docs/alerts.md#gpurowremapfailed
          runbook_url: http://localhost:9090/user/alerts.md#gpurowremapfailed
          dashboard_url: *gpu_dashboard

      - alert: GpuUncorrectableEcc
        expr: |
          nvidia_gpu_health_status == 2
          and on (instance, uuid) nvidia_gpu_health_problem{reason=~"ecc_uncorrectable|xid_(48|95|140)"}
          unless on (instance, uuid) nvidia_gpu_health_problem{reason=~"lost|fell_off_bus|gone|missing|row_remap_failed|xid_(64|79)"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} has an uncorrectable memory error.
          description: *problems
          runbook: docs/alerts.md#gpuuncorrectableecc
          runbook_url: http://localhost:9090/user/alerts.md#gpuuncorrectableecc
          dashboard_url: *gpu_dashboard

      - alert: GpuFailed
        expr: |
          nvidia_gpu_health_status == 2
          unless on (instance, uuid)
          nvidia_gpu_health_problem{reason=~"lost|fell_off_bus|gone|missing|row_remap_failed|ecc_uncorrectable|xid_(48|64|79|95|140)"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} has failed.
          description: *problems
          runbook: docs/alerts.md#gpufailed
          runbook_url: http://localhost:9090/user/alerts.md#gpufailed
          dashboard_url: *gpu_dashboard

  # These need a verdict better than failed, so they are quiet for a GPU that pages and while the driver is away.
  # Heat and load come and go: max_over_time bridges gaps of two minutes.
  - name: nvgpu-exporter.degraded
    rules:
      - alert: GpuTooHot
        expr: |
          max without (reason) (max_over_time(nvidia_gpu_health_problem{reason=~"too_hot|memory_too_hot|sw_thermal_slowdown"}[2m]))
          and on (instance, uuid) nvidia_gpu_health_status < 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} is at its own temperature limit.
          description: *problems
          runbook: docs/alerts.md#gputoohot
          runbook_url: http://localhost:9090/user/alerts.md#gputoohot
          dashboard_url: *gpu_dashboard

      - alert: GpuHardwareSlowdown
        expr: |
          max without (reason) (
            max_over_time(nvidia_gpu_health_problem{reason=~"hw_slowdown|hw_thermal_slowdown|power_brake"}[2m])
          )
          and on (instance, uuid) nvidia_gpu_health_status < 2
          unless on (instance, uuid, action)
          max_over_time(nvidia_gpu_health_problem{reason=~"too_hot|memory_too_hot|sw_thermal_slowdown"}[2m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The hardware cuts the clocks of
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }}.
          description: *problems
          runbook: docs/alerts.md#gpuhardwareslowdown
          runbook_url: http://localhost:9090/user/alerts.md#gpuhardwareslowdown
          dashboard_url: *gpu_dashboard

      # A link often comes up narrow after a reboot. An exporter with no history has forgotten the old width then,
      # so the rule also asks Prometheus.
      - alert: GpuPcieLinkNarrow
        expr: |
          nvidia_gpu_health_status < 2
          and on (instance, uuid) (
            max_over_time(nvidia_gpu_health_problem{reason="pcie_link_narrow"}[2m])
            or (
              max_over_time(nvidia_gpu_pcie_link_width[2m])
              < on (uuid) group_left () max by (uuid) (max_over_time(nvidia_gpu_pcie_link_width[1d:10m]))
              and max_over_time(nvidia_gpu_utilization_ratio[2m]) >= 0.5
              unless on (instance) nvidia_gpu_source_up{source="history"} == 1
            )
          )
        for: 5m
        labels:
          severity: warning
          action: check_link
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} has lost PCIe lanes.
          description: &check_link '{{ $labels.name }}, {{ $labels.uuid }}. Action: check_link.'
          runbook: docs/alerts.md#gpupcielinknarrow
          runbook_url: http://localhost:9090/user/alerts.md#gpupcielinknarrow
          dashboard_url: *gpu_dashboard

      # A sound link corrects a stray error now and then. A recovery means that it had to be retrained.
      - alert: GpuNvlinkErrors
        expr: |
          nvidia_gpu_health_status < 2
          and on (instance, uuid) (
            increase(nvidia_gpu_nvlink_errors_total{type="recovery"}[15m]) > 0
            or increase(nvidia_gpu_nvlink_errors_total[15m]) > 100
          )
          unless on (instance, uuid) nvidia_gpu_health_problem{reason=~"nvlink_down|nvlink_error_storm"}
        for: 5m
        labels:
          severity: warning
          action: check_link
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} has NVLink errors.
          description: *check_link
          runbook: docs/alerts.md#gpunvlinkerrors
          runbook_url: http://localhost:9090/user/alerts.md#gpunvlinkerrors
          dashboard_url: *gpu_dashboard

      # A reading that no health rule needs, such as the fan's, leaves the GPU ok when it fails.
      - alert: GpuReadingsFailing
        expr: |
          max_over_time(nvidia_gpu_failed_readings[2m]) > 0
          and on (instance, uuid) nvidia_gpu_up == 1
          unless on (instance, uuid) nvidia_gpu_health_status > 0
        for: 15m
        labels:
          severity: warning
          action: check_logs
        annotations:
          summary: >-
            Readings of
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} keep failing.
          description: '{{ $labels.name }}, {{ $labels.uuid }}. The log of the exporter names them. Action: check_logs.'
          runbook: docs/alerts.md#gpureadingsfailing
          runbook_url: http://localhost:9090/user/alerts.md#gpureadingsfailing
          dashboard_url: *gpu_dashboard

      # Whatever has no alert of its own. The first half leaves out notices, which alone leave a GPU ok.
      # The second half makes sure that every degraded GPU has an alert.
      - alert: GpuDegraded
        expr: |
          nvidia_gpu_health_status == 1
          and on (instance, uuid) (
            nvidia_gpu_health_problem{
              reason!~"(memory_)?too_hot|[hs]w_thermal_slowdown|hw_slowdown|power_brake|pcie_link_narrow|fabric_not_ready",
              action!="check_app"
            }
            unless nvidia_gpu_health_problem{reason=~"xid_.*", action="check_logs"}
          )
          or nvidia_gpu_health_status == 1
          unless on (instance, uuid) nvidia_gpu_health_problem{
            reason=~"(memory_)?too_hot|[hs]w_thermal_slowdown|hw_slowdown|power_brake|pcie_link_narrow|fabric_not_ready"
          }
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }} on {{ $labels.instance }} is degraded.
          description: *problems
          runbook: docs/alerts.md#gpudegraded
          runbook_url: http://localhost:9090/user/alerts.md#gpudegraded
          dashboard_url: *gpu_dashboard

  - name: nvgpu-exporter.notices
    rules:
      # By the timestamp: the first Xid of a kind starts a new counter, in which increase() sees nothing.
      # A timestamp that changes or appears is new too, so a wrong clock on the node hides none.
      - alert: GpuXid
        expr: |
          (
            abs(time() - nvidia_gpu_xid_last_timestamp_seconds) < 600
            or changes(nvidia_gpu_xid_last_timestamp_seconds[10m]) > 0
            or 0 * nvidia_gpu_xid_last_timestamp_seconds and on (instance, uuid) nvidia_gpu_up offset 10m
            unless on (uuid, xid) last_over_time(nvidia_gpu_xid_last_timestamp_seconds[1h] offset 10m)
          )
          unless on (instance, uuid) nvidia_gpu_health_status == 2
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} reported Xid {{ $labels.xid }}.
          description: *problems
          runbook: docs/alerts.md#gpuxid
          runbook_url: http://localhost:9090/user/alerts.md#gpuxid
          dashboard_url: *gpu_dashboard

      # The exporter counts how long a tenant has done no work, so work between two scrapes shows as a reset.
      # The memory floor leaves out daemons that sit on every GPU.
      - alert: GpuHeldIdle
        expr: |
          nvidia_gpu_workload_idle_duration_seconds
          unless nvidia_gpu_workload_memory_used_bytes < 256 * 2^20
          unless on (instance, uuid, gpu_instance) (
            nvidia_gpu_workload_idle_duration_seconds == 0 or resets(nvidia_gpu_workload_idle_duration_seconds[5m]) > 0
          )
        for: 3h
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} has been held idle for 3 hours.
          description: &owner >-
            Ask its owner to free {{ $labels.uuid }}.
            {{- with or $labels.exported_pod $labels.pod }}
            Pod: {{ or $labels.exported_namespace $labels.namespace }}/{{ . }}.{{ end }}
            {{- with $labels.slurm_job }} Slurm job: {{ . }}.{{ end }}
            {{- with or $labels.exported_container $labels.container }} Container: {{ . }}.{{ end }}
            {{- with $labels.user }} User: {{ . }}.{{ end }}
            {{- with $labels.command }} Command: {{ . }}.{{ end }}
          runbook: docs/alerts.md#gpuheldidle
          runbook_url: http://localhost:9090/user/alerts.md#gpuheldidle
          dashboard_url: &workloads_dashboard http://localhost:3000/d/nvgpu-workloads?var-gpu={{ $labels.uuid | urlquery }}

      - alert: GpuAllocatedUnused
        expr: |
          nvidia_gpu_allocation_idle_duration_seconds > 0
          unless resets(nvidia_gpu_allocation_idle_duration_seconds[5m]) > 0
        for: 3h
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} is allocated, and has run nothing for 3 hours.
          description: *owner
          runbook: docs/alerts.md#gpuallocatedunused
          runbook_url: http://localhost:9090/user/alerts.md#gpuallocatedunused
          dashboard_url: *workloads_dashboard

  # These compare the GPUs of one job. Its label gpu_job is the Slurm job, or NAMESPACE/POD without the pod's role and
  # number. The last two lines of each rule leave out work in no job, which may have got the exporter's own pod.
  - name: nvgpu-exporter.jobs
    rules:
      # The exporter says what works and what spins. Each GPU of the job scores a millionth if it does no work, 1 more if
      # it spins, and far below 0 if it works or is not known. So the sum passes the limit if none works, one spins, and
      # that one is not alone.
      - alert: GpuJobHung
        expr: |
          sum by (cluster, gpu_job, slurm_job, namespace, exported_namespace) (
            max by (cluster, gpu_job, slurm_job, namespace, exported_namespace, uuid) (
              label_replace(label_join(
                min_over_time(nvidia_gpu_workload_spinning[3m]) + 1e-6 - 1e6 * max_over_time(nvidia_gpu_workload_working[3m])
                or ignoring (tenant) -1e6 * nvidia_gpu_workload_tenant_info,
                "gpu_job", "/", "slurm_job", "exported_namespace", "exported_pod", "namespace", "pod"
              ), "gpu_job", "$1$2", "gpu_job",
                "([^/]+)/.*|/(?://)?([^/]*/[^/]+?)(?:(?:-master|-worker|-chief)?-[0-9]{1,4}(?:-[a-z0-9]{5})?)?(?:/.*)?|.*")
            )
          ) > 1.0000015
          unless on (gpu_job) vector(0)
          unless on (gpu_job) label_join(nvidia_gpu_node_info, "gpu_job", "/", "namespace", "pod")
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The GPU job {{ $labels.gpu_job }} seems to hang.
          description: >-
            {{ printf "%.0f" $value }} of its GPUs look busy, but none has done any work for over ten minutes.
            Look at its log, take a stack dump of each rank, then restart it.
          runbook: docs/alerts.md#gpujobhung
          runbook_url: http://localhost:9090/user/alerts.md#gpujobhung
          dashboard_url: &job_dashboard >-
            http://localhost:3000/d/nvgpu-job?
            {{- with $labels.slurm_job }}var-slurm_job={{ . | urlquery }}
            {{- else }}var-namespace={{ reReplaceAll "/.*" "" $labels.gpu_job | urlquery }}&var-pod=
            {{- reReplaceAll ".*/" "" $labels.gpu_job | urlquery }}.*{{ end }}

      # The median over time ignores the dips of a pause. The first `unless` keeps a node quiet whose busy GPUs are all
      # slow, as at a power cap. The second leaves out a GPU that draws its full default power and is slowed only by
      # the power cap: it works harder than the others, and is not faulty.
      - alert: GpuStraggler
        expr: |
          group by (cluster, gpu_job, slurm_job, namespace, exported_namespace, job, instance, uuid, name) (
            label_replace(label_join(
              rate(nvidia_gpu_workload_held_seconds_total{gpu_instance=""}[3m]) > 0,
              "gpu_job", "/", "slurm_job", "exported_namespace", "exported_pod", "namespace", "pod"
            ), "gpu_job", "$1$2", "gpu_job",
              "([^/]+)/.*|/(?://)?([^/]*/[^/]+?)(?:(?:-master|-worker|-chief)?-[0-9]{1,4}(?:-[a-z0-9]{5})?)?(?:/.*)?|.*")
          )
          * on (instance, uuid) group_left () max by (instance, uuid) (
            quantile_over_time(0.5, nvidia_gpu_clock_hertz{clock="sm"}[5m])
            and on (instance, uuid) avg_over_time(nvidia_gpu_utilization_ratio[5m]) > 0.7
          )
          / on (cluster, gpu_job, name) group_left () quantile by (cluster, gpu_job, name) (0.5,
            group by (cluster, gpu_job, uuid, name) (
              label_replace(label_join(
                rate(nvidia_gpu_workload_held_seconds_total{gpu_instance=""}[3m]) > 0,
                "gpu_job", "/", "slurm_job", "exported_namespace", "exported_pod", "namespace", "pod"
              ), "gpu_job", "$1$2", "gpu_job",
                "([^/]+)/.*|/(?://)?([^/]*/[^/]+?)(?:(?:-master|-worker|-chief)?-[0-9]{1,4}(?:-[a-z0-9]{5})?)?(?:/.*)?|.*")
            )
            * on (uuid) group_left () max by (uuid) (
              quantile_over_time(0.5, nvidia_gpu_clock_hertz{clock="sm"}[5m])
              and on (instance, uuid) avg_over_time(nvidia_gpu_utilization_ratio[5m]) > 0.7
            )
          ) < 0.85
          unless on (instance, uuid) (
            quantile_over_time(0.5, nvidia_gpu_clock_hertz{clock="sm"}[5m])
            >= ignoring (uuid, minor_number) group_left () 0.85 * (
              quantile without (uuid, minor_number) (0.75,
                quantile_over_time(0.5, nvidia_gpu_clock_hertz{clock="sm"}[5m])
                and on (instance, uuid) avg_over_time(nvidia_gpu_utilization_ratio[5m]) > 0.7
              )
              and ignoring (clock) count without (uuid, minor_number) (avg_over_time(nvidia_gpu_utilization_ratio[5m]) > 0.7) > 1
            )
          )
          unless on (instance, uuid) (
            quantile_over_time(0.5, nvidia_gpu_power_watts[5m]) > 0.95 * nvidia_gpu_power_default_limit_watts
            and on (instance, uuid) avg_over_time(nvidia_gpu_clock_event_active{reason="sw_power_cap"}[5m]) > 0.5
            unless on (instance, uuid) avg_over_time(nvidia_gpu_clock_event_active{reason=~"sw_thermal_slowdown|hw_.*"}[5m]) > 0
          )
          unless on (gpu_job) vector(0)
          unless on (gpu_job) label_join(nvidia_gpu_node_info, "gpu_job", "/", "namespace", "pod")
        for: 8m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ range printf "topk(1, nvidia_gpu_info{instance=%q,uuid=%q})" $labels.instance $labels.uuid | query }}
            {{- .Labels.index }}{{ else }}{{ $labels.uuid }}{{ end }}
            on {{ $labels.instance }} is slower than the other GPUs of the job {{ $labels.gpu_job }}.
          description: >-
            {{ $labels.uuid }} runs at {{ humanizePercentage $value }} of their SM clock, and they may be waiting for it.
            Check its cooling, its power limit and any locked clocks.
          runbook: docs/alerts.md#gpustraggler
          runbook_url: http://localhost:9090/user/alerts.md#gpustraggler
          dashboard_url: *job_dashboard
