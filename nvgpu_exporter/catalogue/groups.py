"""Groups of readings. One that is off costs no driver calls."""

GROUPS_ON = {
    "modes": "compute, persistence, MIG and ECC modes; vGPU licence",
    "memory": "frame buffer and BAR1",
    "utilization": "GPU, memory, encoder, decoder, JPEG and optical flow; encoder sessions",
    "power": "draw, limits, energy and P-state",
    "temperature": "temperatures and thresholds",
    "fans": "each fan's speed",
    "clocks": "clocks, and the reasons why they are held down",
    "pcie": "link generation, width and replays",
    "ecc": "ECC errors, remapped rows, retired pages and the recovery action",
    "nvlink": "NVLink state, traffic and errors per GPU; fabric state",
    "mig": "MIG devices and their memory",
    "gpm": "SM, tensor, floating-point, DRAM and PCIe activity (Hopper and newer)",
    "peaks": "peak utilization and power, from the driver's sample buffers",
    "xids": "Xid events",
    "workloads": "processes and their owners",
}
GROUPS_OFF = {
    "pcie_sampled": "PCIe throughput on GPUs without GPM; the driver sleeps 40 ms per GPU to measure it",
    "nvlink_links": "NVLink state, traffic and errors per link",
    "ecc_locations": "corrected ECC errors per cache and memory",
    "compat": "display state and the requested power limit, which `--compat` and the Nomad plugin turn on",
    "nvidia_smi": "what only nvidia_gpu_exporter has, such as SRAM errors, which `--compat nvidia_smi` turns on",
}
GROUPS = GROUPS_ON | GROUPS_OFF
