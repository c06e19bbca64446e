rule discover:
    """Try the devices, record them with the config, set aside the cells that are out of date, and compile kernels."""
    input:
        lambda wildcards: RUN.request,
    output:
        update(f"{FOLDER}/manifest.json"),
    log:
        f"{FOLDER}/logs/discover.log",
    conda:
        "../envs/gpuchar.yaml"
    threads: ALL_CORES  # it moves files and uses every GPU, so a cell of --forcerun must not run beside it
    params:
        job=JOB,
    shell:
        "{params.job} discover {input:q} 2>{log:q}"


# The rule's output has a module's prefix, which FOLDER lacks.
RUN = LocalRun(CONFIG, Path(rules.discover.output[0]).parent, IS_MODULE)
