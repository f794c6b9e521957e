"""What Linux says of this machine: the kernel log, the PCI bus, /proc, containers, the kubelet and Slurm."""
