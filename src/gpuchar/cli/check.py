"""`gpuchar check`."""

from pathlib import Path

from gpuchar.cli import parser_for
from gpuchar.cli.output import add_output_options, option, write_output
from gpuchar.config.common import parse_waiver
from gpuchar.errors import EXIT_FINDING, GpucharError
from gpuchar.fields import one_of
from gpuchar.report.check_formats import FORMATS, as_text
from gpuchar.terminal import say
from gpuchar.verdict.check import Check
from gpuchar.verdict.runs import baseline_rows, open_run_or_reference
from gpuchar.verdict.thresholds import read_policy


def main(arguments: list[str]) -> int:
    parser = parser_for("check")
    parser.add_argument("run", metavar="RUN", help="a run's folder, such as results/default")
    parser.add_argument("--thresholds", type=Path, metavar="FILE", help="YAML with bounds on figures, and waivers")
    parser.add_argument("--baseline", metavar="GOOD", help="a known-good run, which every card must keep up with")
    parser.add_argument(
        "--waive",
        type=option(lambda text: [parse_waiver(code) for code in text.split(",")]),
        action="extend",
        default=[],
        metavar="CODE,…",
        help="findings that are shown but do not count",
    )
    parser.add_argument(
        "--fail-on",
        type=option(one_of("a severity that can fail", ("warning", "error"))),
        default="warning",
        metavar="SEVERITY",
        help="warning (the default) or error",
    )
    add_output_options(parser, FORMATS)
    options = parser.parse_args(arguments)
    run = open_run_or_reference(options.run)
    baseline = baseline_rows(options.baseline, "--baseline") if options.baseline else None
    if baseline is not None and not baseline["model"].isin([device.model for device in run.devices]).any():
        raise GpucharError(
            f"--baseline: {options.baseline} has no card of this run's model, only {baseline['model'].iloc[0]}"
        )
    policy = read_policy(options.thresholds, run) if options.thresholds else None
    outcome = Check(run, run.judged_by(policy, baseline, options.waive), options.fail_on)
    text = FORMATS[options.format](outcome)
    if options.output:
        write_output(options.output, text)
    say(as_text(outcome) if options.output else text)
    return 0 if outcome.passed else EXIT_FINDING
