"""The next step that each action stands for, in a line. The runbooks have the detail."""

ACTIONS = {
    "check_app": "Restart or debug the application; the GPU can stay in service.",
    "check_cooling": "Check the fans, the airflow and the inlet temperature.",
    "check_power": "Check the power supplies and the card's power cables.",
    "check_link": "Check the card's seating, its riser or bridge, and the fabric manager.",
    "check_logs": "Read the driver's messages: journalctl -k --grep NVRM.",
    "reset_gpu": "Release the driver (SIGUSR1 to the exporter), stop the GPU's jobs, run nvidia-smi --gpu-reset.",
    "reboot_node": "Drain the node and reboot it.",
    "replace_gpu": "Take the GPU out of service and have it replaced.",
}
