# An example for medik8s/node-healthcheck-operator: repair nodes whose GPUs have failed, but never too many at once.
# It needs the chart's nodeCondition.enabled. The template below REBOOTS the node; name another to do something else.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: gpu-failed
spec:
  selector:
    matchExpressions:
      - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
      - { key: node-role.kubernetes.io/control-plane, operator: DoesNotExist }
  # When more nodes than this fail together, the cause is likely a bad driver, and a person should look.
  # Of fewer than ten nodes, none would ever be repaired: give a number then, such as 3.
  minHealthy: 90%
  # Unknown is left out. It says that nobody has a verdict, as during a driver upgrade.
  # GpuFailed is left out too: it is also true of a card that no reboot cures. Once a card needs replacing, or has
  # failed too often, these two are false and GpuNeedsReplacement is true. The alerts then call a person.
  unhealthyConditions:
    - { type: GpuNeedsReboot, status: "True", duration: 5m }
    - { type: GpuNeedsReset, status: "True", duration: 5m } # a reboot resets every GPU
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template
    namespace: medik8s # where you installed self-node-remediation
