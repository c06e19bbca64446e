# snakemake --profile profiles/slurm --config 'cluster={nodes: "gpu[001-128]"}'
# One job a node. Account, QOS, reservation and time limit are keys of the section `cluster`.
# profiles/default applies too.

executor: slurm
# Jobs in the queue at once. Lower it with --jobs where the site limits submissions.
jobs: 10000
# Seconds for a node's files to show on a shared file system.
latency-wait: 60
# Seconds between two calls of squeue. gpuchar does not need sacct.
slurm-init-seconds-before-status-checks: 10
slurm-status-command: squeue
# The other way puts the command in double quotes, which spoils some paths.
slurm-pass-command-as-script: true
# A node that fails during its job is reported, not waited for.
slurm-no-requeue: true
