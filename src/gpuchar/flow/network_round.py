"""workflow/network.smk's view of one round. Each of its jobs reads that file again, so this imports little."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gpuchar.flow import snakemake_internals as internals

PLAN = "plan.json"


class RoundWorkflow:
    def __init__(self, plan: Mapping[str, Any], workflow: Any) -> None:
        """`plan["jobs"]` has each job's resources by its name."""
        internals.quote_python_in_slurm_jobs()
        self.plan, self.workflow = plan, workflow

    def resources(self) -> dict[str, Callable[[Any], object]]:
        jobs = self.plan["jobs"]
        return {name: lambda wildcards, name=name: jobs[wildcards.job][name] for name in next(iter(jobs.values()))}  # type: ignore[misc]

    def start(self) -> None:
        internals.prepare_slurm_jobs(self.workflow, Path(PLAN).resolve(), self.plan["start_within"])
        internals.on_job_error("measure_network", lambda log, reason: Path(f"{log.stem}.lost").write_text(reason))
