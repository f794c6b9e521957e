# 5-minute roll-ups of nvgpu-exporter's counters, for totals. docs/dashboards.md lists them.
# `python3 -m grafana.source` writes this file from grafana/source/records.py.
#
# increase() guesses at both ends of a series, misses its first sample, and counts each scrape job. So each rule merges
# the series of one owner on one GPU, and subtracts. It takes the first of these four cases that fits:
#   1. The counter went on: its last value, less its value before these 5 minutes (or before a pause of up to 1 hour).
#   2. It is new to Prometheus, but holds over 10 minutes: its last value, less its first.
#   3. It started again in these 5 minutes: its last value, plus what it had grown before that.
#   4. It is new: its last value.
# The rules look 1 minute back, so that no sample is still on its way. None reads another, so promtool can run them over
# the past in one pass.
groups:
  - name: nvgpu-exporter.records
    interval: 5m
    rules:
      - record: fleet:nvidia_gpu_covered_seconds:increase5m
        expr: |
          300 * group by (cluster) (count_over_time(nvidia_gpu_node_info[5m] offset 1m)) or on () vector(0)

      - record: node:nvidia_gpu_covered_seconds:increase5m
        expr: |
          300 * group by (cluster, node) (count_over_time(nvidia_gpu_node_info[5m] offset 1m))

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: held}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_held_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: busy}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_busy_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: idle}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_idle_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: reclaimable}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: failed}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_failed_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: unused}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_seconds:increase5m
        labels: {kind: unused_failed}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_joules:increase5m
        labels: {kind: held}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_energy_joules_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m))
            )
          )

      - record: tenant:nvidia_gpu_joules:increase5m
        labels: {kind: unused}
        expr: |
          sum by (cluster, name, user, namespace, slurm_account, slurm_partition) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid, slurm_job) group_left (slurm_account, slurm_partition) (
              topk by (uuid, slurm_job) (1, last_over_time(nvidia_gpu_slurm_job_info[5m] offset 1m))
              or on (uuid, slurm_job) group by (uuid, slurm_job) (last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: held}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_held_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: busy}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_busy_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_busy_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: idle}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_idle_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_idle_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: reclaimable}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_reclaimable_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: failed}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_failed_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_failed_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: unused}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_allocation_unused_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_seconds:increase5m
        labels: {kind: unused_failed}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_allocation_unused_failed_seconds_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_joules:increase5m
        labels: {kind: held}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_workload_energy_joules_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_workload_held_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_workload_energy_joules_total[5m] offset 1m))
            )
          )

      - record: owner:nvidia_gpu_joules:increase5m
        labels: {kind: unused}
        expr: |
          sum by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job, node, index) (
            max by (cluster, name, uuid, gpu_instance, user, command, namespace, pod, container, slurm_job) (sum without (scraped_as) (label_replace(label_replace(label_replace(label_join(
              min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              - (
                (
                  min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  or max(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[1h] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                ) <= min(min_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                or min(min_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                and min(min_over_time(nvidia_gpu_allocation_seconds_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container) > 600
                or (
                  min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  - (
                    max(max_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                    > min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
                  )
                ) < 0
                or 0 * min(last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid,gpu_instance,user,command,namespace,pod,container,slurm_job,exported_namespace,exported_pod,exported_container)
              )
            , "scraped_as", "/", "namespace", "pod", "container")
            , "namespace", "$1", "exported_namespace", "(.+)")
            , "pod", "$1", "exported_pod", "(.+)")
            , "container", "$1", "exported_container", "(.+)")))
            * on (uuid) group_left (node, index) (
              topk by (uuid) (1, last_over_time(nvidia_gpu_info[5m] offset 1m))
              or on (uuid) group by (uuid) (last_over_time(nvidia_gpu_allocation_unused_energy_joules_total[5m] offset 1m))
            )
          )

      - record: fleet:nvidia_gpu_seconds:increase5m
        labels: {kind: capacity}
        expr: |
          sum by (cluster, name) (
            min(last_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            - (
              (
                min(last_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                or max(last_over_time(nvidia_gpu_capacity_seconds_total[1h] offset 6m)) by (cluster,name,uuid)
              ) <= min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              or min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              and min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid) > 600
              or (
                min(last_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                - (
                  max(max_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                  > min(last_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                )
              ) < 0
              or 0 * min(last_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            )
          )

      - record: fleet:nvidia_gpu_seconds:increase5m
        labels: {kind: unallocated}
        expr: |
          sum by (cluster, name) (
            min(last_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            - (
              (
                min(last_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                or max(last_over_time(nvidia_gpu_unallocated_seconds_total[1h] offset 6m)) by (cluster,name,uuid)
              ) <= min(min_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              or min(min_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              and min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid) > 600
              or (
                min(last_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                - (
                  max(max_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                  > min(last_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                )
              ) < 0
              or 0 * min(last_over_time(nvidia_gpu_unallocated_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            )
          )

      - record: fleet:nvidia_gpu_seconds:increase5m
        labels: {kind: unallocated_failed}
        expr: |
          sum by (cluster, name) (
            min(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            - (
              (
                min(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                or max(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[1h] offset 6m)) by (cluster,name,uuid)
              ) <= min(min_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              or min(min_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
              and min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid) > 600
              or (
                min(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 6m)) by (cluster,name,uuid)
                - (
                  max(max_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                  > min(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
                )
              ) < 0
              or 0 * min(last_over_time(nvidia_gpu_unallocated_failed_seconds_total[5m] offset 1m)) by (cluster,name,uuid)
            )
          )

      - record: fleet:nvidia_gpu_joules:increase5m
        labels: {kind: unallocated}
        expr: |
          sum by (cluster, name) (
            min(last_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
            - (
              (
                min(last_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid)
                or max(last_over_time(nvidia_gpu_unallocated_energy_joules_total[1h] offset 6m)) by (cluster,name,uuid)
              ) <= min(min_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
              or min(min_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
              and min(min_over_time(nvidia_gpu_capacity_seconds_total[5m] offset 1m)) by (cluster,name,uuid) > 600
              or (
                min(last_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 6m)) by (cluster,name,uuid)
                - (
                  max(max_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
                  > min(last_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
                )
              ) < 0
              or 0 * min(last_over_time(nvidia_gpu_unallocated_energy_joules_total[5m] offset 1m)) by (cluster,name,uuid)
            )
          )
