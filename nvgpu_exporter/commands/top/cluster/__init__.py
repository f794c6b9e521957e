"""What Kubernetes has promised to pods."""
