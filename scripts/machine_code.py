"""Report what the compiler makes of the GPU kernels. Needs the `disassembly` extra, and no GPU."""

import argparse
import heapq
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from speed import workloads
from speed.timing import print_table

from gpusr import Evaluator
from gpusr.backends.cuda_source import FITTING_LANE_ROWS, LANE_ROWS, compile_options, joined_source
from gpusr.backends.signatures import SIGNATURES
from gpusr.expression.operators import OPERATORS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import nvrtc

_INSTRUCTION_BYTES = 16
_WIDEST = max(LANE_ROWS[32])
# In the order of `Step` in cuda_kernels/core/lower.h.
_FORMS = [f"{side}{kind}" for side in ("", "swapped ") for kind in ("column", "literal", "stack")]
_STEPS = [
    "load column",
    "load literal",
    "finish",
    *(op.name for op in OPERATORS if op.arity == 1),
    *(f"{op.name} {form}" for op in OPERATORS if op.arity == 2 for form in _FORMS),
]
_SHOWN = ["load column", "add literal", "add column", "add stack", "div column"]
_SHOWN += ["sqrt", "exp", "log", "sin", "cos"]
# In the order of `StepCode` in cuda_kernels/core/steps.h.
_BINARY = [op.name for op in OPERATORS if op.arity == 2]
_TAPE_STEPS = [*(op.name for op in OPERATORS if op.arity == 1), *_BINARY]
_TAPE_UP, _TAPE_DOWN = ["add", "mul", "div", "exp"], ["mul", "div"]


class Kernel:
    def __init__(self, listing: str) -> None:
        self.code: list[str] = []
        self.labels: dict[str, int] = {}
        for line in listing.splitlines():
            if instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s*(.*?)\s*;", line):
                self.code.append(instruction[1])
            elif line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)

    def targets(self, place: int) -> list[int]:
        return [self.labels[label] for label in re.findall(r"\.L_x_\d+", self.code[place])]

    def distance(self, start: int, goal: int) -> int:
        """Instructions on the shortest way, which makes no call. The goal is not counted."""
        queue, seen = [(0, start)], set()
        while queue:
            steps, place = heapq.heappop(queue)
            if place == goal:
                return steps
            if place not in seen and not re.search(r"\b(CALL|EXIT|RET|BRX)\b", self.code[place]):
                seen.add(place)
                onward = self.targets(place) if re.search(r"\bBRA\b", self.code[place]) else []
                is_certain = re.match(r"BRA `", self.code[place])
                for following in onward if is_certain else [*onward, place + 1]:
                    heapq.heappush(queue, (steps + 1, following))
        raise LookupError("no way leads there")


def compiled(source: str, lane_rows: int, architecture: int) -> tuple[str, dict[str, Kernel]]:
    options = compile_options(32, lane_rows, nvrtc.version())
    log, cubin = nvrtc.compiled(joined_source(source), options, architecture)
    folders = map(Path, find_spec("nvidia").submodule_search_locations)
    tool = next(path for folder in folders for path in folder.glob("*/bin/nvdisasm"))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        listing = subprocess.check_output([tool, "-c", file.name], text=True)
    parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)
    return log, dict(zip(parts[1::2], map(Kernel, parts[2::2]), strict=True))


def resources(name: str, kernel: Kernel, log: str) -> list[str]:
    pattern = rf"for {name}\n.*?(\d+) bytes stack frame, (\d+) bytes spill.*\n.*?(\d+) registers"
    local, spilled, registers = re.search(pattern, log).groups()
    loads = [each for each in kernel.code if re.search(r"\bLD[GS]?\b", each)]
    wide = f"{sum('.128' in load for load in loads)} of {len(loads)}"
    size = f"{len(kernel.code) * _INSTRUCTION_BYTES / 1024:.0f}"
    return [f"`{name}`", registers, local, spilled, size, wide]


def step_costs(kernel: Kernel) -> tuple[int, dict[str, int]]:
    """The instructions of a dispatch, and of each step with its dispatch."""
    jumps = (place for place, each in enumerate(kernel.code) if "BRX" in each)
    jump = max(jumps, key=lambda place: len(kernel.targets(place)))
    cases = kernel.targets(jump)
    inline = [step for step in _STEPS[3:] if step in _SHOWN or step[:3] in workloads.ARITHMETIC]
    tabled = dict(zip(reversed(_STEPS), reversed(cases), strict=False))
    costs = {step: kernel.distance(tabled[step], jump) + 1 for step in ["load literal", *inline]}
    # The compiler tests for the first step before it uses the table.
    test = max(place for place in range(jump) if "BRA `" in kernel.code[place][1:])
    costs["load column"] = kernel.distance(tabled.get("load column", test + 1), test) + 1
    # All that negation does is one instruction for each row.
    return kernel.distance(tabled["neg"], jump) + 1 - _WIDEST, costs


def tape_costs(kernel: Kernel) -> list[int]:
    """The instructions of the tape's steps that are shown, each with its loop and its dispatch."""
    up, down = [place for place, each in enumerate(kernel.code) if re.search(r"\bBRX\b", each)][:2]
    # The sweep down ends in the steps to right arguments.
    ups = dict(zip(_TAPE_STEPS, kernel.targets(up), strict=False))
    downs = dict(zip(reversed(_BINARY), reversed(kernel.targets(down)), strict=False))
    costs = [kernel.distance(ups[name], up) for name in _TAPE_UP]
    return [each + 1 for each in (*costs, *(kernel.distance(downs[n], down) for n in _TAPE_DOWN))]


def steps_per_node(operators: list[str]) -> dict[str, float]:
    evaluator = Evaluator(*workloads.random_table(1000), backend="cpu")
    population = workloads.finite_programs(evaluator, operators, 2000)
    table = evaluator._scorer.table
    code = table.lower(population._tensors, table.offsets(range(8)))["code"]
    programs = (code.view(np.uint32)[..., 0] & 0xFF).tolist()
    finish = _STEPS.index("finish")
    counts = Counter(_STEPS[step] for steps in programs for step in steps[: steps.index(finish)])
    return {step: count / population.lengths.sum() for step, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", type=int, default=90)
    architecture = parser.parse_args().architecture
    print("NVRTC {}.{}, sm_{}, float32".format(*nvrtc.version(), architecture))
    rows, kernels = [], {}
    for source in dict.fromkeys(each.source for each in SIGNATURES.values()):
        if source.endswith(".cu"):
            lane_rows = _WIDEST if source in ("score.cu", "predict.cu") else FITTING_LANE_ROWS
            log, found = compiled(source, lane_rows, architecture)
            rows += [resources(name, kernel, log) for name, kernel in sorted(found.items())]
            kernels |= found
    header = ["Kernel", "Registers", "Local bytes", "Spilled bytes", "Code, KiB", "16-byte loads"]
    print_table(header, rows)

    print(f"\nThe instructions for a step of `fit`'s tape, for {FITTING_LANE_ROWS} rows:")
    steps = [*_TAPE_UP, *(f"{name}, chain rule" for name in _TAPE_DOWN)]
    print_table(steps, [[*map(str, tape_costs(kernels["fit"]))]])

    dispatch, costs = step_costs(kernels["sum_fast"])
    print(f"\nA dispatch is {dispatch} instructions. With it, for {_WIDEST} rows:")
    print_table(_SHOWN, [[str(costs[step]) for step in _SHOWN]])
    for name, operators in workloads.OPERATOR_SETS.items():
        steps = steps_per_node(operators)
        instructions = sum(share * costs[step] for step, share in steps.items()) / _WIDEST
        print(
            f"\n{name}: {sum(steps.values()):.2f} dispatches a node, "
            f"and {instructions:.1f} instructions a node and row"
        )


if __name__ == "__main__":
    main()
