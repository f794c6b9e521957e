"""Clients of other servers: HTTP, Prometheus, Kubernetes, and the protobuf messages of gRPC services."""
