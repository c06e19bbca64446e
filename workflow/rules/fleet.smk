from gpuchar.flow.fleet import FleetRun

RUN = FleetRun(CONFIG, Path(FOLDER), workflow)


rule measure_node:
    """All of a node's cells in one allocation. If it fails, the next run resumes that node alone."""
    output:
        touch(str(RUN.done("{host}"))),
    log:
        str(RUN.folder.node_log("{host}")),
    conda:
        "../envs/gpuchar.yaml"
    resources:
        **node_resources(),
        # With this key, even empty, the plugin starts no srun: one process has all the node's CPUs and cards.
        mpi="",
    params:
        folder=real_folder,
    shell:
        'exec "$GPUCHAR_PYTHON" "$GPUCHAR_SCRIPTS/measure_node.py" {params.folder:q} {wildcards.host:q} >{log:q} 2>&1'


rule report_fleet:
    """Made anew by every run, for nodes come and go."""
    input:
        DUE,
        [str(RUN.done(host)) for host in RUN.in_service],
    output:
        RUN.folder.notebook("fleet"),
        report(str(RUN.folder.page("fleet")), caption="../report/page.rst", category="Report"),
    log:
        f"{FOLDER}/logs/fleet.log",
    localrule: True
    conda:
        "../envs/gpuchar.yaml"
    params:
        folder=real_folder,
    shell:
        'exec "$GPUCHAR_PYTHON" "$GPUCHAR_SCRIPTS/report_fleet.py" {params.folder:q} 2>{log:q}'
