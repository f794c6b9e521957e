# Run with: promtool test rules deploy/prometheus/alerts_test.yml
# A case names every alert that fires at a moment, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy node, with one GPU idle and one at its power cap
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1x300'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x300'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '2x300'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="node",node="n"}', values: '1x300'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x300'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="a"}', values: '1x60 0x240'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a"}', values: '16x60 2x240'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="b"}', values: '0x300'}
      - {series: 'nvidia_gpu_clock_event_active{instance="node",uuid="b",reason="sw_power_cap"}', values: '1x300'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="b"}', values: '1x300'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="b"}', values: '8x300'}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: the driver is released while a GPU is hot and has NVLink errors
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1x30'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x3 stale'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x3 stale'}
      - {series: 'nvidia_gpu_driver_released{job="gpus",instance="node"}', values: '0x3 1x26'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1x3 stale'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="too_hot",action="check_cooling"}', values: '1x3 stale'}
      - {series: 'nvidia_gpu_nvlink_errors_total{instance="node",uuid="a",type="recovery"}', values: '0+1x3 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: the exporter dies, in a job of any name, and stays down
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1x4 0x200'}
      - {series: 'nvidia_gpu_exporter_build_info{job="gpus",instance="node"}', values: '1x4 stale'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x4 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuExporterDown"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: [{labels: '{alertname="GpuExporterDown"}', value: 1}]}

  - name: the exporter never came up; another program of a shared job is down
    interval: 1m
    input_series:
      - {series: 'up{job="nvgpu-exporter",instance="node"}', values: '0x30'}
      - {series: 'up{job="pods",instance="web"}', values: '0x30'}
      - {series: 'up{job="pods",instance="m"}', values: '1x30'}
      - {series: 'nvidia_gpu_exporter_build_info{job="pods",instance="m"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuExporterDown"}', value: 1}]}

  - name: one of two nodes that push under one instance dies, stays away for an hour, and returns
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="localhost:9445"}', values: '1x90'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="localhost:9445",node="n"}', values: '1x4 _x60 1x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="localhost:9445",node="m"}', values: '1x90'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: &nodes count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="GpuNodeSilent",node="n"}', value: 1}]
      - {expr: *nodes, eval_time: 64m, exp_samples: [{labels: '{alertname="GpuNodeSilent",node="n"}', value: 1}]}
      - {expr: *firing, eval_time: 66m, exp_samples: []}
      - {expr: *firing, eval_time: 81m, exp_samples: [{labels: '{alertname="GpuInstanceShared"}', value: 1}]}

  - name: a node that pushes loses its exporter, then its agent, and only the agent returns
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1x4 0x9 _x20 0x20'}
      - {series: 'nvidia_gpu_exporter_build_info{job="gpus",instance="node"}', values: '1x4 stale'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="node",node="n"}', values: '1x4 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: [{labels: '{alertname="GpuExporterDown"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuNodeSilent"}', value: 1}]}
      - {expr: *firing, eval_time: 45m, exp_samples: [{labels: '{alertname="GpuExporterDown"}', value: 1}]}

  - name: the GPU Operator pauses the exporter for half an hour
    interval: 1m
    input_series:
      - {series: 'up{job="nvgpu-exporter",instance="n"}', values: '1x9 0 stale _x29 0 1x20'}
      - {series: 'nvidia_gpu_node_info{job="nvgpu-exporter",instance="n",node="n"}', values: '1x9 stale _x31 1x20'}
      - {series: 'nvidia_gpu_driver_up{job="nvgpu-exporter",instance="n"}', values: '1x9 stale _x31 0 1x19'}
      - {series: 'nvidia_gpu_num_devices{job="nvgpu-exporter",instance="n"}', values: '8x9 stale _x32 8x19'}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: three nodes share an instance and differ in an external label; a small one is fine, and two are not
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="localhost:9445",host="small"}', values: '1x30'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="localhost:9445",host="small",node="small"}', values: '1x30'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="localhost:9445",host="small"}', values: '2x30'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="localhost:9445",host="small"}', values: '1x24 0 1x5'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="localhost:9445",host="short",node="short"}', values: '1x30'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="localhost:9445",host="short"}', values: '8x10 7x19'}
      - {series: 'up{job="gpus",instance="localhost:9445",host="down"}', values: '1x10 0x19'}
      - {series: 'nvidia_gpu_exporter_build_info{job="gpus",instance="localhost:9445",host="down"}', values: '1x10 stale'}
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpuCountDropped",host="short"}', value: 1}
          - {labels: '{alertname="GpuExporterDown",host="down"}', value: 1}

  - name: the driver is down for a moment, then for good
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1x30'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1 0x2 1x5 0x20'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8 stale _x2 8x5 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}

  - name: the exporter keeps exiting because the driver is down
    interval: 1m
    input_series:
      - {series: 'up{job="gpus",instance="node"}', values: '1 1 1 0 0 1 0 0 0 0 0 0 1 0 0 0'}
      - {series: 'nvidia_gpu_exporter_build_info{job="gpus",instance="node"}', values: '1 1 1 stale _ 1 stale _x5 1 stale'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '0 0 0 stale _ 0 stale _x5 0 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}

  - name: a GPU is missing after a reboot
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x10 stale _x9 7x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuCountDropped"}', value: 1}]}

  - name: a GPU is missing after a reboot, and the exporter remembers it
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x10 stale _x9 7x20'}
      - {series: 'nvidia_gpu_health_status{job="gpus",instance="node",uuid="a"}', values: '0x10 stale _x9 2x20'}
      - {series: 'nvidia_gpu_health_problem{job="gpus",instance="node",uuid="a",reason="missing",action="check_link"}', values: '_x21 1x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuLost"}', value: 1}]}

  - name: a GPU is missing after a reboot, under a new instance name
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x10 stale'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="node",node="n"}', values: '1x10 stale'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="new-pod"}', values: '_x20 7x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="new-pod",node="n"}', values: '_x20 1x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuCountDropped"}', value: 1}]}

  - name: a smaller node is given the address of one that has left
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="10.0.0.7"}', values: '8x10 stale _x9 1x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="10.0.0.7",node="n"}', values: '1x10 stale'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="10.0.0.7",node="m"}', values: '_x21 1x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a GPU is missing from one of two nodes that share a name
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="large"}', values: '8x10 7x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="large",node="localhost"}', values: '1x31'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="small"}', values: '1x31'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="small",node="localhost"}', values: '1x31'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuCountDropped"}', value: 1}]}

  - name: two GPUs are hidden from the exporter, and later the driver goes down
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x10 0x10'}
      - {series: 'nvidia_gpu_up{job="gpus",instance="node",uuid="unknown-0"}', values: '0x21'}
      - {series: 'nvidia_gpu_up{job="gpus",instance="node",uuid="a",minor_number="1",name="H100"}', values: '0x21'}
      - {series: 'nvidia_gpu_up{job="gpus",instance="node",uuid="b"}', values: '1x10 0x10'}
      - {series: 'nvidia_gpu_health_status{job="gpus",instance="node",uuid="b"}', values: '0x10 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuHidden"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuHidden
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: gpus, instance: node}
            exp_annotations:
              summary: The exporter on node cannot read a GPU.
              description: 'GPUs that nothing watches: 2. Either access to /dev/nvidia* is denied, or the driver is too slow.'
              runbook: docs/alerts.md#gpuhidden
              runbook_url: http://localhost:9090/user/alerts.md#gpuhidden
              dashboard_url: http://localhost:3000/d/nvgpu-fleet?

  - name: a laptop's GPU falls asleep
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '1x60'}
      - {series: 'nvidia_gpu_num_devices{instance="node"}', values: '1x9 0x50'}
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '1x9 0x50'}
      - {series: 'nvidia_gpu_asleep{instance="node",uuid="a"}', values: '0x9 1x50'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x9 stale'}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 1h, exp_samples: []}

  - name: a health rule keeps failing, so a GPU that is read has no verdict
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '1x30'}
      - {series: 'nvidia_gpu_rule_errors_total{instance="node",uuid="a"}', values: '0+4x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GpuNoVerdict"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuNoVerdict
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node}
            exp_annotations:
              summary: The exporter on node reads a GPU, and cannot say whether it is ok.
              description: "GPUs with no verdict: 1. A health rule fails; the exporter's log has the error."
              runbook: docs/alerts.md#gpunoverdict
              runbook_url: http://localhost:9090/user/alerts.md#gpunoverdict
              dashboard_url: http://localhost:3000/d/nvgpu-fleet?

  - name: a GPU is added, and a smaller node joins
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '7x10 8x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="node",node="n"}', values: '1x31'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="new-pod"}', values: '_x15 4x16'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="new-pod",node="m"}', values: '_x15 1x16'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a GPU falls off the bus, with all the symptoms of that
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x4 7x25'}
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x30'}
      - {series: 'nvidia_gpu_up{job="gpus",instance="node",uuid="a",minor_number="3",name="H100"}', values: '1x4 0x25'}
      - {series: 'nvidia_gpu_health_status{job="gpus",instance="node",uuid="a",minor_number="3",name="H100"}', values: '0x4 2x25'}
      - {series: 'nvidia_gpu_health_problem{job="gpus",instance="node",uuid="a",minor_number="3",name="H100",reason="gone",action="reboot_node"}', values: '_x7 1x23'}
      - {series: 'nvidia_gpu_health_problem{job="gpus",instance="node",uuid="a",minor_number="3",name="H100",reason="xid_79",action="reboot_node"}', values: '_x5 1x25'}
      - {series: 'nvidia_gpu_xid_last_timestamp_seconds{job="gpus",instance="node",uuid="a",minor_number="3",name="H100",xid="79"}', values: '_x5 300x25'}
      - {series: 'nvidia_gpu_info{job="gpus",instance="node",uuid="a",minor_number="3",index="6",pci_bus_id="0000:3b:00.0",node="n"}', values: '1x30'}
      - {series: 'nvidia_gpu_problem_since_timestamp_seconds{job="gpus",instance="node",uuid="a",reason="gone"}', values: '_x7 420.5x23'}
      - {series: 'nvidia_gpu_problem_since_timestamp_seconds{job="gpus",instance="node",uuid="a",reason="xid_79"}', values: '_x5 300x25'}
      - {series: 'nvidia_gpu_next_step{job="gpus",instance="node",uuid="a",action="reboot_node"}', values: '_x5 1x25'}
      - {series: 'nvidia_gpu_problem_victim{job="gpus",instance="node",uuid="a",slurm_job="42",user="ada"}', values: '_x5 1x25'}
      - {series: 'nvidia_gpu_problem_victim{job="gpus",instance="node",uuid="a",namespace="ml",pod="llm-0"}', values: '_x5 1x25'}
      - {series: 'nvidia_gpu_problem_victim{job="gpus",instance="node",uuid="a",namespace="ml",pod="llm-0",user="root"}', values: '_x5 1x25'}
      - {series: 'nvidia_gpu_problem_victim{job="gpus",instance="node",uuid="a",container="db",user="root"}', values: '_x5 1x25'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuLost"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="GpuLost"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpus, instance: node, uuid: a, minor_number: '3', name: H100}
            exp_annotations:
              summary: 'GPU 6 on node is lost.'
              description: 'H100, a, PCI 0000:3b:00.0, node n. Affected: container db, pod ml/llm-0, job 42. Problem: gone, since 1970-01-01 00:07 UTC. Problem: xid_79, since 1970-01-01 00:05 UTC. Step 1: reboot_node.'
              runbook: docs/alerts.md#gpulost
              runbook_url: http://localhost:9090/user/alerts.md#gpulost
              dashboard_url: http://localhost:3000/d/nvgpu-gpu?var-gpu=a&var-node=n

  - name: a lost GPU with two steps and no info series, under target labels that clash with those of its owners
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a",name="H100",namespace="mon",pod="exporter",container="main"}', values: '2x5'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="lost",action="reboot_node"}', values: '1x5'}
      - {series: 'nvidia_gpu_next_step{instance="node",uuid="a",action="check_cooling"}', values: '2x5'}
      - {series: 'nvidia_gpu_next_step{instance="node",uuid="a",action="reset_gpu"}', values: '1x5'}
      - {series: 'nvidia_gpu_problem_victim{instance="node",uuid="a",namespace="mon",pod="exporter",container="main",user="ada"}', values: '1x5'}
      - {series: 'nvidia_gpu_problem_victim{instance="node",uuid="a",namespace="mon",pod="exporter",container="main",exported_namespace="ml",exported_pod="llm-0"}', values: '1x5'}
    alert_rule_test:
      - alertname: GpuLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: node, uuid: a, name: H100, namespace: mon, pod: exporter, container: main}
            exp_annotations:
              summary: 'GPU a on node is lost.'
              description: 'H100, a. Affected: user ada, pod ml/llm-0. Step 1: reset_gpu, with `nvgpu-exporter reset a`. Step 2: check_cooling.'
              runbook: docs/alerts.md#gpulost
              runbook_url: http://localhost:9090/user/alerts.md#gpulost
              dashboard_url: http://localhost:3000/d/nvgpu-gpu?var-gpu=a

  - name: the driver takes two minutes to open
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '0x2 1x10'}
      - {series: 'nvidia_gpu_driver_down_info{instance="node",reason="starting"}', values: '1x2 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: []}

  - name: a slow driver costs the extra readings, and later the core ones too
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '1x70'}
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '1x70'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x70'}
      - {series: 'nvidia_gpu_readings_skipped{instance="node",priority="extra"}', values: '300x70'}
      - {series: 'nvidia_gpu_readings_skipped{instance="node",priority="core"}', values: '0x35 20x34'}
    promql_expr_test:
      - {expr: *firing, eval_time: 65m, exp_samples: []}
      - {expr: *firing, eval_time: 67m, exp_samples: [{labels: '{alertname="GpuDriverSlow"}', value: 1}]}

  - name: the driver stalls for every GPU, then cannot be opened either, and in the end the node has failed
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '1x7 0x22'}
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '0x30'}
      - {series: 'nvidia_gpu_node_health_status{instance="node"}', values: '1x19 2x10'}
      - {series: 'nvidia_gpu_node_problem{instance="node",reason="driver_stalled",action="check_logs"}', values: '1x19 stale'}
      - {series: 'nvidia_gpu_node_problem{instance="node",reason="driver_stalled",action="reboot_node"}', values: '_x20 1x10'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="GpuNodeDegraded"}', value: 1}]}
      - {expr: *firing, eval_time: 19m, exp_samples: [{labels: '{alertname="GpuNodeDegraded"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuNodeFailed"}', value: 1}]}

  - name: after a reboot the driver cannot start the eighth GPU
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{job="gpus",instance="node"}', values: '1x30'}
      - {series: 'nvidia_gpu_num_devices{job="gpus",instance="node"}', values: '8x9 7x20'}
      - {series: 'nvidia_gpu_node_health_status{job="gpus",instance="node"}', values: '0x9 2x20'}
      - {series: 'nvidia_gpu_node_problem{job="gpus",instance="node",reason="gpu_not_started",action="reboot_node"}', values: '_x10 1x20'}
      - {series: 'nvidia_gpu_node_next_step{job="gpus",instance="node",action="reboot_node"}', values: '_x10 1x20'}
      - {series: 'nvidia_gpu_node_info{job="gpus",instance="node",node="n 1"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuNodeFailed"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuNodeFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpus, instance: node}
            exp_annotations:
              summary: The GPU node node has failed.
              description: 'The fault belongs to no GPU that the driver lists. Problem: gpu_not_started. Step 1: reboot_node.'
              runbook: docs/alerts.md#gpunodefailed
              runbook_url: http://localhost:9090/user/alerts.md#gpunodefailed
              dashboard_url: http://localhost:3000/d/nvgpu-fleet?var-node=n+1&

  - name: the driver cannot start the only GPU, and so is down
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '0x10'}
      - {series: 'nvidia_gpu_node_health_status{instance="node"}', values: '2x10'}
      - {series: 'nvidia_gpu_node_problem{instance="node",reason="gpu_not_started",action="reboot_node"}', values: '1x10'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}

  - name: a reading fails for a few minutes, and later for good
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '1x60'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x60'}
      - {series: 'nvidia_gpu_failed_readings{instance="node",uuid="a"}', values: '1x5 0x23 1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 17m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 50m, exp_samples: [{labels: '{alertname="GpuReadingsFailing"}', value: 1}]}

  - name: a double-bit error, with its Xid and its pending remap
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '2x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="ecc_uncorrectable",action="reset_gpu"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="xid_48",action="reset_gpu"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="row_remap_pending",action="reset_gpu"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuUncorrectableEcc"}', value: 1}]}

  - name: a double-bit error whose remap fails
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '2x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="ecc_uncorrectable",action="reset_gpu"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="row_remap_failed",action="replace_gpu"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuRowRemapFailed"}', value: 1}]}

  - name: old errors and rows that were remapped long ago
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x30'}
      - {series: 'nvidia_gpu_ecc_errors_total{instance="node",uuid="a",type="uncorrected",span="aggregate"}', values: '3x30'}
      - {series: 'nvidia_gpu_remapped_rows_total{instance="node",uuid="a",cause="uncorrectable"}', values: '3x30'}
      - {series: 'nvidia_gpu_xid_last_timestamp_seconds{instance="node",uuid="a",xid="31"}', values: '-3600x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: a GSP timeout turns into a hang without paging anew
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '2x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="xid_119",action="reset_gpu"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="hung",action="reboot_node"}', values: '_x5 1x25'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: [{labels: '{alertname="GpuFailed"}', value: 1}]}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuFailed"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuFailed"}', value: 1}]}

  - name: one scrape finds a GPU unreadable, and later one finds it stuck
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0 2 0 1 0x20'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="unreadable",action="check_logs"}', values: '_ 1 stale'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="stuck",action="check_logs"}', values: '_x3 1 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: []}

  - name: a GPU hovers at its limit, and slows down for it
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1 0 1 0 1 0 1 0 1'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="too_hot",action="check_cooling"}', values: '1 stale 1 stale 1 stale 1 stale 1'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="hw_thermal_slowdown",action="check_cooling"}', values: '1 stale 1 stale 1 stale 1 stale 1'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="GpuTooHot"}', value: 1}]}

  - name: a minute of heat, a blip of slowdown
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1 1 0x8 1 0x10'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="too_hot",action="check_cooling"}', values: '1 1 stale'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="hw_slowdown",action="check_power"}', values: '_x11 1 stale'}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: []}

  - name: the power brake is on
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{job="gpus",instance="node",uuid="a",minor_number="3",name="H100"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{job="gpus",instance="node",uuid="a",minor_number="3",name="H100",reason="power_brake",action="check_power"}', values: '1x30'}
      - {series: 'nvidia_gpu_problem_victim{job="gpus",instance="node",uuid="a",slurm_job="42"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuHardwareSlowdown"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuHardwareSlowdown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, action: check_power, job: gpus, instance: node, uuid: a, minor_number: '3', name: H100}
            exp_annotations:
              summary: 'The hardware cuts the clocks of GPU a on node.'
              description: 'H100, a. Affected: job 42. Action: check_power.'
              runbook: docs/alerts.md#gpuhardwareslowdown
              runbook_url: http://localhost:9090/user/alerts.md#gpuhardwareslowdown
              dashboard_url: http://localhost:3000/d/nvgpu-gpu?var-gpu=a

  - name: a busy link narrows
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="pcie_link_narrow",action="check_link"}', values: '1x30'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a"}', values: '16 8x29'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="a"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuPcieLinkNarrow"}', value: 1}]}

  - name: a link comes up narrow after a reboot, which the exporter cannot know
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x40'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a",pod="old"}', values: '16x10 stale'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a",pod="new"}', values: '_x15 8x25'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="a",pod="new"}', values: '_x15 0x9 1x15'}
    promql_expr_test:
      - {expr: *firing, eval_time: 24m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuPcieLinkNarrow"}', value: 1}]}

  - name: a job on a link that came up narrow pauses every few minutes
    interval: 30s
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x60'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a"}', values: '16x9 8x50'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="a"}', values: '0x9 1x5 0 1x4 0 1x4 0 1x4 0 1x4 0 1x4 0'}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="GpuPcieLinkNarrow"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="GpuPcieLinkNarrow"}', value: 1}]}

  - name: an NVLink has stray errors, then a flood
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x60'}
      - {series: 'nvidia_gpu_nvlink_errors_total{instance="node",uuid="a",type="crc"}', values: '5000+1x30 5100+100x29'}
      - {series: 'nvidia_gpu_nvlink_errors_total{instance="node",uuid="a",type="recovery"}', values: '4x60'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="GpuNvlinkErrors"}', value: 1}]}

  - name: an NVLink is retrained once
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x40'}
      - {series: 'nvidia_gpu_nvlink_errors_total{instance="node",uuid="a",type="recovery"}', values: '0x9 1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GpuNvlinkErrors"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: an NVLink errs and goes down
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="nvlink_down",action="check_link"}', values: '1x30'}
      - {series: 'nvidia_gpu_nvlink_errors_total{instance="node",uuid="a",type="recovery"}', values: '0+1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuDegraded"}', value: 1}]}

  - name: the fabric manager is down for every GPU
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="fabric_not_ready",action="check_link"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="b"}', values: '1x30'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="b",reason="fabric_not_ready",action="check_link"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuFabricNotReady"}', value: 1}]}

  - name: the first Xid of a kind, and a repeat
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x40'}
      - {series: 'nvidia_gpu_health_problem{instance="node",uuid="a",reason="xid_31",action="check_app"}', values: '_x5 1x9 stale _x14 1x9'}
      - {series: 'nvidia_gpu_xid_errors_total{instance="node",uuid="a",xid="31"}', values: '_x5 1x24 2x10'}
      - {series: 'nvidia_gpu_xid_last_timestamp_seconds{instance="node",uuid="a",xid="31"}', values: '_x5 290x24 1790x10'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GpuXid"}', value: 1}]}
      - {expr: *firing, eval_time: 14m, exp_samples: [{labels: '{alertname="GpuXid"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="GpuXid"}', value: 1}]}

  - name: two Xids on a node whose clock is a day behind
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_up{instance="node",uuid="a"}', values: '1x60'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x60'}
      - {series: 'nvidia_gpu_xid_last_timestamp_seconds{instance="node",uuid="a",xid="31"}', values: '_x15 -85500x24 -84000x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="GpuXid"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="GpuXid"}', value: 1}]}
      - {expr: *firing, eval_time: 55m, exp_samples: []}

  - name: a GPU is taken out and a link is rewired on purpose, and the exporter, which keeps a history, was told
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_source_up{instance="node",source="history"}', values: '1x40'}
      - {series: 'nvidia_gpu_num_devices{instance="node"}', values: '8x10 7x30'}
      - {series: 'nvidia_gpu_health_status{instance="node",uuid="a"}', values: '0x40'}
      - {series: 'nvidia_gpu_pcie_link_width{instance="node",uuid="a"}', values: '16x10 8x30'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="node",uuid="a"}', values: '1x40'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a publisher that writes every 20 minutes fails once
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_publish_failures_total{instance="node",publisher="etcd"}', values: '0x9 1x40'}
      - {series: 'nvidia_gpu_publish_successes_total{instance="node",publisher="etcd"}', values: '3x29 4x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="GpuPublisherFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 31m, exp_samples: []}

  - name: a job holds a GPU and does nothing
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_workload_idle_duration_seconds{instance="node",uuid="a",minor_number="5",user="ada",slurm_job="77"}', values: '0+60x240'}
      - {series: 'nvidia_gpu_workload_memory_used_bytes{instance="node",uuid="a",minor_number="5",user="ada",slurm_job="77"}', values: '4e10x240'}
    promql_expr_test:
      - {expr: *firing, eval_time: 2h, exp_samples: []}
      - {expr: *firing, eval_time: 190m, exp_samples: [{labels: '{alertname="GpuHeldIdle"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuHeldIdle
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: info, instance: node, uuid: a, minor_number: '5', user: ada, slurm_job: '77'}
            exp_annotations:
              summary: 'GPU a on node has been held idle for 3 hours.'
              description: 'Ask its owner to free a. Slurm job: 77. User: ada.'
              runbook: docs/alerts.md#gpuheldidle
              runbook_url: http://localhost:9090/user/alerts.md#gpuheldidle
              dashboard_url: http://localhost:3000/d/nvgpu-workloads?var-gpu=a

  - name: an idle notebook shares a GPU with a service that has rare requests, and a daemon sits on another
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_workload_idle_duration_seconds{instance="node",uuid="a",user="ada"}', values: '0+60x240'}
      - {series: 'nvidia_gpu_workload_memory_used_bytes{instance="node",uuid="a",user="ada"}', values: '4e10x240'}
      - {series: 'nvidia_gpu_workload_idle_duration_seconds{instance="node",uuid="a",user="bob"}', values: '30+60x99 30+60x99 30+60x40'}
      - {series: 'nvidia_gpu_workload_idle_duration_seconds{instance="node",uuid="b",command="agent"}', values: '0+60x240'}
      - {series: 'nvidia_gpu_workload_memory_used_bytes{instance="node",uuid="b",command="agent"}', values: '4e6x240'}
    promql_expr_test:
      - {expr: *firing, eval_time: 190m, exp_samples: []}

  - name: a pod holds a GPU and starts no process
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_allocation_idle_duration_seconds{instance="node",uuid="a",namespace="ml",pod="train"}', values: '5+60x240'}
    promql_expr_test:
      - {expr: *firing, eval_time: 179m, exp_samples: []}
      - {expr: *firing, eval_time: 3h, exp_samples: [{labels: '{alertname="GpuAllocatedUnused"}', value: 1}]}

  - name: a broker was never reached
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_publish_failures_total{instance="node",publisher="kafka"}', values: '0+12x30'}
      - {series: 'nvidia_gpu_publish_successes_total{instance="node",publisher="kafka"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuPublisherFailing"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuPublisherFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node, publisher: kafka}
            exp_annotations:
              summary: 'node cannot publish to kafka.'
              description: 'The scheduler has no fresh GPU state from this node. Last success: never.'
              runbook: docs/alerts.md#gpupublisherfailing
              runbook_url: http://localhost:9090/user/alerts.md#gpupublisherfailing
              dashboard_url: http://localhost:3000/d/nvgpu-fleet?

  - name: Kafka gets nothing because the driver has never listed the GPUs
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_driver_up{instance="node"}', values: '0x30'}
      - {series: 'nvidia_gpu_publish_failures_total{instance="node",publisher="kafka"}', values: '0+12x30'}
      - {series: 'nvidia_gpu_publish_successes_total{instance="node",publisher="kafka"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="GpuDriverDown"}', value: 1}]}

  - name: a broker is flaky, then goes away
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_publish_failures_total{instance="node",publisher="kafka"}', values: '0+1x20 32+12x19'}
      - {series: 'nvidia_gpu_publish_successes_total{instance="node",publisher="kafka"}', values: '0+11x20 220x19'}
      - {series: 'nvidia_gpu_publish_last_success_timestamp_seconds{instance="node",publisher="kafka"}', values: '0+60x20 1200x19'}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="GpuPublisherFailing"}', value: 1}]}
    alert_rule_test:
      - alertname: GpuPublisherFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: node, publisher: kafka}
            exp_annotations:
              summary: 'node cannot publish to kafka.'
              description: 'The scheduler has no fresh GPU state from this node. Last success: 15m 0s ago.'
              runbook: docs/alerts.md#gpupublisherfailing
              runbook_url: http://localhost:9090/user/alerts.md#gpupublisherfailing
              dashboard_url: http://localhost:3000/d/nvgpu-fleet?

  # tests/alerts/test_jobs.py has many more jobs, healthy and not.
  - name: one job hangs on two nodes, and another has a slow GPU
    interval: 1m
    input_series:
      - {series: 'nvidia_gpu_workload_spinning{instance="one",uuid="a",slurm_job="7"}', values: '1x20'}
      - {series: 'nvidia_gpu_workload_working{instance="one",uuid="a",slurm_job="7"}', values: '0x20'}
      - {series: 'nvidia_gpu_workload_spinning{instance="two",uuid="b",slurm_job="7"}', values: '1x20'}
      - {series: 'nvidia_gpu_workload_working{instance="two",uuid="b",slurm_job="7"}', values: '0x20'}
      - {series: 'nvidia_gpu_workload_held_seconds_total{instance="one",uuid="c",slurm_job="8"}', values: '0+60x20'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="one",uuid="c"}', values: '1x20'}
      - {series: 'nvidia_gpu_clock_hertz{instance="one",uuid="c",clock="sm"}', values: '1980e6x20'}
      - {series: 'nvidia_gpu_workload_held_seconds_total{instance="two",uuid="d",slurm_job="8"}', values: '0+60x20'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="two",uuid="d"}', values: '1x20'}
      - {series: 'nvidia_gpu_clock_hertz{instance="two",uuid="d",clock="sm"}', values: '1980e6x20'}
      - {series: 'nvidia_gpu_workload_held_seconds_total{instance="three",uuid="e",slurm_job="8"}', values: '0+60x20'}
      - {series: 'nvidia_gpu_utilization_ratio{instance="three",uuid="e"}', values: '1x20'}
      - {series: 'nvidia_gpu_clock_hertz{instance="three",uuid="e",clock="sm"}', values: '1300e6x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="GpuJobHung"}', value: 1}, {labels: '{alertname="GpuStraggler"}', value: 1}]
