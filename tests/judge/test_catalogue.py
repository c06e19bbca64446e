"""The quick form of benchmarks/catalogue: its chief cases, each in the few cells that it needs."""

import sys
from dataclasses import replace

import pytest
from helpers import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from catalogue import links, models, speed, state
from catalogue.case import Healthy, Sick

CASES = {case.name: case for part in (speed, state, links, models) for case in part.cases() if case.quick}


@pytest.mark.slow
@pytest.mark.parametrize(("number", "name"), list(enumerate(CASES)), ids=list(CASES))
def test_the_verdict(number, name):
    """The reference GPUs take turns."""
    case = CASES[name]
    assert case.mistakes(case.references[number % len(case.references)]) == []


@pytest.mark.parametrize(
    ("expected", "mistake"),
    [
        (Healthy(), "the run fails"),
        (Sick("slow_link", ("gpu1",)), "another GPU is accused"),
        (Sick("pcie_link"), "a wrong cause is given"),
    ],
)
def test_a_wrong_verdict_is_noticed(expected, mistake):
    case = replace(CASES["pinned copies to the host at 49% of the link"], expected=expected)
    assert mistake in " ".join(case.mistakes("h100"))
