# For a namespace that enforces the "restricted" Pod Security Standard. Helm's notes say what the pod then cannot see.
workloads:
  enabled: false
allocations:
  enabled: false
history:
  enabled: false
kernelLog:
  enabled: false
