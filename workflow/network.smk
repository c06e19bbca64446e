# One round of the tests between nodes. A fleet's run starts this workflow for each round, in a folder of its own.
# Checkpoints cannot do that: after a job that fails or never starts, Snakemake would not plan the next round.

from gpuchar.flow.network_round import RoundWorkflow

ROUND = RoundWorkflow(config, workflow)


rule all:
    input:
        expand("{job}.result.json", job=config["jobs"]),


rule measure_network:
    """A pair of nodes, or all good nodes. The job starts its ranks with srun."""
    input:
        ancient("{job}.order.json"),
    output:
        "{job}.result.json",
    log:
        "logs/{job}.log",
    resources:
        **ROUND.resources(),
        # With this key, even empty, the plugin starts no srun of its own.
        mpi="",
        # The plugin then asks for no number of CPUs, so that each of srun's tasks gets all of its node's.
        cpus_per_task=-1,
        # Without this, the plugin would read `tasks` as tasks for each GPU.
        tasks_per_gpu=0,
    shell:
        'exec "$GPUCHAR_PYTHON" "$GPUCHAR_SCRIPTS/measure_network.py" {input:q} {output:q} >{log:q} 2>&1'


onstart:
    ROUND.start()
