debian slurmctld slurmd slurm-client munge
