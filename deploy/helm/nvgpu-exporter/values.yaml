image:
  # In a checkout this is empty: build the image, and push it to your registry (docs/kubernetes.md).
  repository: ""
  # Without it: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Simulate a GPU node on every node. Needs no GPU, and ignores gpuOperator, the privileges and gpuNodeLabels.
demo: false

# Leave a node while NVIDIA's GPU Operator upgrades its driver or changes MIG.
gpuOperator:
  # The label to follow, nvidia.com/gpu.deploy.MODE: client from v26.7 on, dcgm-exporter before that.
  # none ignores the Operator. auto looks for its API, and at the labels of the nodes.
  mode: auto
  # How the pod gets the GPUs: runtimeClass, nri, or none where the default runtime brings them.
  # auto reads the Operator's ClusterPolicy.
  access: auto
  # How long a new pod waits for the Operator's driver before it starts and reports it as down. 0 does not wait,
  # and neither does a pod without workloads.enabled: waiting mounts /run/nvidia/validations.
  waitSeconds: 1200

# Keep GpuFailed and the other conditions on each node, and write events on nodes and on the pods that a fault hit.
nodeCondition:
  enabled: false
  # Lets it get any pod by name. It needs a pod's UID, or `kubectl describe pod` does not show the event.
  readPods: true
  # Holds each pod to its own node. Needs Kubernetes 1.30.
  admissionPolicy: true

# --- Privileges. values-restricted.yaml turns them all off, for the "restricted" Pod Security Standard.

# Name the owners of GPU processes. Takes the host's pids, and mounts hostPaths read-only.
workloads:
  enabled: true
  # /var/log/containers has only links, whose names give the pods. The logs themselves stay out of reach.
  hostPaths: [/etc/passwd, /var/log/containers]

# Show pods that hold a GPU, used or not. Runs as root, without capabilities, for the kubelet's socket.
# It is off without workloads, since every pod would then look idle.
allocations:
  enabled: true
  kubeletDir: /var/lib/kubelet

# Keep the history, and with it a GPU's remembered faults, on the node. Otherwise it ends with the pod.
# Mounts `path` writable, which an init container prepares as root, without capabilities.
history:
  enabled: true
  path: /var/lib/nvgpu-exporter

# Count the Xids that reach only the kernel log.
kernelLog:
  enabled: true
  # Only a privileged container may open a host's device. So a second one, which does not listen, copies /dev/kmsg.
  # A file such as /var/log/kern.log needs none: its folder is mounted read-only, and the pod joins `group`.
  path: /dev/kmsg
  group: 4

# Read MIG devices where the GPU Operator is absent, or has CDI turned off. Runs as root with SYS_ADMIN.
mig:
  enabled: false

# For a toolkit that ignores NVIDIA_VISIBLE_DEVICES in unprivileged containers. Adds SYS_ADMIN to the bounding set,
# which is what the toolkit looks at. The exporter cannot use it, unless another switch makes it root.
hardenedToolkit:
  enabled: false

# Root with every device and capability, for nodes on which nothing less reaches the GPUs.
privileged:
  enabled: false

# --- The exporter

port: 9445
# Also listen on the node's own address, for a Prometheus outside the cluster.
hostPort: false
# Only a new container regains lost devices. Keep it at several scrapes, so that Prometheus sees why. "" never exits.
exitAfterDriverDown: 2m
# Also serve the names of other exporters: dcgm, nvidia_smi. To replace dcgm-exporter, use values-dcgm.yaml.
compat: []
# Flags and variables of docs/reference/settings.md.
extraArgs: []
extraEnv: []

# A renewed Secret or password needs no restart. Turning either on or off replaces the pods.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes them. Turns TLS on.
  secretName: ""
  # The name in that certificate. Without it: SERVICE.NAMESPACE.svc.
  serverName: ""
  # A Secret with Prometheus's tls.crt and tls.key. Clients must then show a certificate from the same CA.
  clientSecretName: ""
basicAuth:
  username: prometheus
  # Turns basic auth on. Pass it with --set-file.
  password: ""

# --- Prometheus and Grafana. `auto` installs a part if the cluster has the Prometheus Operator's API.

serviceMonitor:
  enabled: auto
  # Those that your Prometheus selects. Without them, the chart reads its selector.
  labels: {}
  interval: 15s
  scrapeTimeout: 10s
  # On a workload's series, namespace, pod and container name the workload.
  honorLabels: true
  relabelings:
    - { action: replace, targetLabel: job, replacement: nvgpu-exporter }
    # A node's series, and so its alerts, outlive a pod.
    - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name] }
    # Otherwise every GPU would seem to belong to the exporter's own pod.
    - { action: labeldrop, regex: namespace|pod|container }
  metricRelabelings: []

# The alerts, and the recording rules that the dashboards and `report` read.
prometheusRule:
  enabled: auto
  # As for serviceMonitor.
  labels: {}
  # Alerts to leave out, such as `GpuHeldIdle: true`.
  disabled: {}
  # For every alert, such as `team: gpu`.
  additionalRuleLabels: {}
  additionalRuleAnnotations: {}
  # For one alert, such as `GpuTooHot: { for: 15m, severity: critical, labels: { team: facilities } }`.
  customRules: {}
  # For the links in alerts: where you publish this project's docs/ folder, and your Grafana.
  runbookUrl: ""
  grafanaUrl: ""

# A ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: auto
  # Without it: the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# --- The pod

# `nvidia`, where the toolkit is not the default runtime. With the GPU Operator, the chart finds it by itself.
runtimeClassName: ""
# Without the Operator, the pod runs on nodes that have any one of these labels, unless nodeSelector or affinity is set.
gpuNodeLabels:
  - nvidia.com/gpu.present
  - feature.node.kubernetes.io/pci-10de.present
  - feature.node.kubernetes.io/pci-0300_10de.present
  - feature.node.kubernetes.io/pci-0302_10de.present
nodeSelector: {}
affinity: {}
# Every taint: a node that is tainted for a sick GPU is the one to watch.
tolerations:
  - operator: Exists
# No CPU limit, since a throttled read would make healthy GPUs look stuck.
resources:
  requests: { cpu: 20m, memory: 128Mi }
  limits: { memory: 256Mi }
updateStrategy:
  rollingUpdate: { maxUnavailable: 25% }
priorityClassName: ""
# An account of your own, as for a security policy. nodeCondition binds its role to it, and else creates one.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
extraVolumes: []
extraVolumeMounts: []
fullnameOverride: ""
