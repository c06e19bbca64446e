"""nvbandwidth's text and JSON, from version 0.1 on, as its tests' matrices."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from gpuchar.importers.text import CUT_OR_EDITED, ENDLESS, Line, Unreadable, how_it_ended, name

MAX_CARDS = 64
TEST_NAME = r"[a-z][a-z0-9]*(?:_[a-z0-9]+){2,12}"
DEVICE = r"(\d{1,3}): (.+?)(?: \(([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\))?(?:: \((.*)\))?$"
ERROR = r"ERROR:|NVML_ERROR|\[cuda|ASSERT in"
WRONG_DATA = "Invalid value when checking|ASSERT in expression h_errorFlag == 0"  # its check's report, and its end
UNNAMED = "an_unnamed_test"  # with -j, wrong data are reported outside the JSON
SEVERAL_HOSTS = "this is nvbandwidth's output over several hosts, which cannot be imported; run it on each host"
PRINTED_TO = 0.005

Matrix = list[list[float | None]]


@dataclass
class Test:
    name: str
    line: Line
    matrices: list[Matrix] = field(default_factory=list)
    waived: bool = False
    error: str = ""
    is_wrong_data: bool = False
    has_endless_rate: bool = False
    open_row: Line | None = None
    """The last row, until a SUM has confirmed it."""

    def read_row(self, line: Line, words: Sequence[object]) -> list[float | None]:
        """Version 0.1 writes 0.00 where later ones write N/A."""
        if len(words) > MAX_CARDS:
            raise Unreadable(line, f"more GPUs than the limit of {MAX_CARDS}")
        texts = [str(word).strip().upper() for word in words]
        self.has_endless_rate |= any(map(ENDLESS.fullmatch, texts))
        return [None if t in ("N/A", "NONE") or ENDLESS.fullmatch(t) else line.value(t) or None for t in texts]

    def check_sum(self, line: Line, printed: object) -> None:
        values, self.open_row = [value for row in self.matrices[-1] for value in row if value], None
        if self.has_endless_rate:
            return
        if abs(sum(values) - (total := line.value(printed))) > PRINTED_TO * (len(values) + 1) + 1e-5 * total:
            raise Unreadable(line, f"the figures add up to {sum(values):.2f}, not to the SUM; {CUT_OR_EDITED}")


@dataclass
class Output:
    """Of one call of the tool."""

    version: str = ""
    identity: dict[str, str] = field(default_factory=dict)
    cards: dict[int, dict[str, str]] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)
    start: Line | None = None

    def add_card(self, found: re.Match[str]) -> None:
        index, model, domain, bus, slot, host = found.groups()
        self.cards[int(index)] = {"model": name(model)}
        if bus:
            self.cards[int(index)]["pci_address"] = f"{int(domain, 16):04x}:{bus}:{slot}.0".lower()
        if host:
            self.identity["host"] = name(host)

    def add_test(self, test: str, line: Line) -> Test:
        if not re.fullmatch(TEST_NAME, test := test.lower()) or len(test) > 100:
            raise Unreadable(line, f'"{name(test)}" is not the name of a test of nvbandwidth\'s')
        self.tests.append(Test(test, line))
        return self.tests[-1]


def _finish(outputs: Sequence[Output], lines: Sequence[Line]) -> None:
    """Finds the tests and outputs that stopped half-way."""
    places = {line.number: index for index, line in enumerate(lines)}
    starts = [line for output in outputs for line in (output.start, *(test.line for test in output.tests)) if line]
    ends = dict(pairwise([*(places[line.number] for line in starts), len(lines)]))

    def after(start: Line) -> Sequence[Line]:
        return lines[places[start.number] : ends[places[start.number]]]

    for output in outputs:
        if output.start and not output.tests and not any(line.match("Index, Name:") for line in after(output.start)):
            error = next((f'it reported "{name(n.text)}"' for n in after(output.start) if n.match(ERROR)), "")
            problem = f"nvbandwidth did not reach its first test: {error or how_it_ended(after(output.start))}"
            raise Unreadable(output.start, problem)
        for test in output.tests:
            if test.open_row and not test.open_row.search(r"(\.\d\d|N/A|inf|nan)$"):
                raise Unreadable(
                    test.open_row, "the file is cut short inside a number: nvbandwidth prints two decimals"
                )
            is_mistyped = any(line.search("^ERROR: .*not found") for line in after(test.line)[:2])
            if not (any(test.matrices) or test.waived or test.error or is_mistyped):
                test.error = f"no figures; {how_it_ended(after(test.line))}"


def text_outputs(lines: Sequence[Line]) -> list[Output]:
    outputs, test, columns = [Output()], None, 0
    for index, line in enumerate(lines):
        now, words = outputs[-1], line.text.split()
        device = line.match(f"Device {DEVICE}")
        if (now.tests and device) or ((now.tests or now.start) and line.match("nvbandwidth Version:")):
            outputs.append(now := Output())
            test = None
        if found := line.match(r"nvbandwidth Version: v?(\S+)"):
            outputs[-1] = Output(name(found[1]), start=line)
        elif found := line.match(r"Driver Version: ([\d.]+)$"):
            now.identity["driver"] = name(found[1])
        elif device:
            now.add_card(device)
            if index > 1 and lines[index - 2].match("Driver Version:") and lines[index - 1].match(r"\S+$"):
                now.identity["host"] = name(lines[index - 1].text)
        elif line.match(r"Process \d+ \(.*\): device|Running multinode_"):
            raise Unreadable(line, SEVERAL_HOSTS)
        elif line.search(WRONG_DATA):
            test = test or now.add_test(UNNAMED, line)
            test.error, test.is_wrong_data = test.error if test.is_wrong_data else name(line.text), True
        elif found := line.match(rf"(Running|Waiving) ({TEST_NAME})\.$"):
            test, columns = now.add_test(found[2], line), 0
            test.waived = found[1].lower() == "waiving"
        elif test is None:
            if line.match(r"memcpy (CE|SM|local) .*\(GB/s\)$"):
                raise Unreadable(line, 'nvbandwidth\'s matrix needs its line "Running TEST." above it')
        elif line.is_open and line.text == "0":
            continue  # the start of a header or of a row
        elif words == [str(column) for column in range(len(words))] and (not columns or test.matrices[-1]):
            test.matrices.append([])
            columns = len(words)
        elif columns and line.match(r"\d+( |$)"):
            if words[0] != str(len(test.matrices[-1])) or len(words) != columns + 1:
                problem = f"expected row {len(test.matrices[-1])} of {test.name}, with {columns} figures"
                raise Unreadable(line, f"{problem}; is the file cut short, or are its lines wrapped?")
            test.matrices[-1].append(test.read_row(line, words[1:]))
            test.open_row = line
        elif columns and (found := line.match(r"(?:SUM|&&&& PERF) \S+ (\S+)")):
            test.check_sum(line, found[1])
            columns = 0
        elif not test.error and line.match(ERROR) and not line.search("not found|out of bound"):
            test.error = name(line.text)
        elif test.matrices and test.matrices[-1] and not line.search(r"\((GB/s|ns)\)$"):
            columns = 0
    _finish(outputs, lines)
    return outputs


def _json_output(line: Line, values: Any) -> Output:
    output = Output(name(values.get("version", "")).removeprefix("v"))
    if driver := values.get("Driver Version"):
        output.identity["driver"] = name(driver)
    for card in values.get("GPU Device list") or ():
        if found := re.match(DEVICE, name(card), re.IGNORECASE):
            output.add_card(found)
    for case in values.get("testcases") or ():
        status, rows = name(case["status"]).lower(), case.get("bandwidth_matrix") or ()
        if not rows and not re.fullmatch(TEST_NAME, str(case["name"])):
            continue  # a name that the user mistyped
        if case["name"].startswith("multinode_"):
            raise Unreadable(line, SEVERAL_HOSTS)
        test = output.add_test(case["name"], line)
        test.waived, rows = status == "waived", [test.read_row(line, row) for row in rows]
        if status == "error" or not (rows or test.waived):
            test.error = name(case.get("error") or values.get("error") or f"the status {case['status']}")
            test.is_wrong_data = bool(re.search(WRONG_DATA, test.error))
        if rows:
            # A test with three matrices has their rows in one list, and the last one's sum.
            size = len(rows[0]) if len(rows) == 3 * len(rows[0]) else len(rows)
            test.matrices = [rows[start : start + size] for start in range(0, len(rows), size)]
            if "sum" in case:
                test.check_sum(line, case["sum"])
    if (error := values.get("error")) and not any(test.error for test in output.tests):
        if not output.tests:
            raise Unreadable(line, f'nvbandwidth did not reach its first test: it reported "{name(error)}"')
        output.add_test(UNNAMED, line).error = name(error)
    return output


def json_outputs(lines: Sequence[Line]) -> Iterator[Output]:
    """Wherever in the text they stand."""
    text, position = "\n".join(line.text for line in lines), 0
    start_of_json = re.compile(r'(?<=\{)\s*"nvbandwidth"\s*:\s*(?=\{)')
    while found := start_of_json.search(text, position):
        line = lines[text.count("\n", 0, found.start())]
        try:
            values, position = json.JSONDecoder().raw_decode(text, found.end())
            yield _json_output(line, values)
        except json.JSONDecodeError as error:
            problem = f"nvbandwidth's JSON is damaged or cut short: {error.msg}"
            raise Unreadable(lines[error.lineno - 1], problem) from None
        except RecursionError:
            raise Unreadable(line, "the JSON is nested far deeper than nvbandwidth's 6 levels") from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"the JSON does not have nvbandwidth's form ({type(error).__name__}: {name(error)})"
            raise Unreadable(line, problem) from None
