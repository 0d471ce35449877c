"""Check, then time, gpusr on the GPU. scripts/check-gpu runs each step of this."""

import argparse
import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import cupy
from speed import gpu_compiling, gpu_generations, gpu_headline, gpu_sweep
from speed.gpu_timing import REAL, TINY, Figure, Sizes

from gpusr.backends.choice import choose_backend
from gpusr.io.files import replacing


def parts_of(step: str, sizes: Sizes, peer: Path | None) -> list[Iterator[Figure]]:
    if step == "rates":
        # It needs more packages, whose lack must not cost the headline.
        from speed import gpu_figures

        parts = [gpu_figures.own_search, gpu_figures.scoring, gpu_figures.generations]
        parts.append(gpu_compiling.cold_start)
        against_peer = [gpu_figures.peer(sizes, peer)] if peer else []
        return [*(part(sizes) for part in parts), *against_peer, gpu_figures.laws(sizes)]
    parts = {
        "compile": [gpu_compiling.every_variant],
        "headline": [
            gpu_headline.generations,
            gpu_generations.profiles,
            gpu_headline.default_fits,
            gpu_headline.scoring,
            gpu_headline.fitting,
        ],
        "sweep": [gpu_sweep.generations, gpu_sweep.fitting, gpu_sweep.scoring],
    }[step]
    return [part(sizes) for part in parts]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["compile", "headline", "rates", "sweep"])
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--tiny", action="store_true", help="sizes for the emulated device")
    parser.add_argument("--gplearn-cuda", type=Path, help="the folder that it is installed in")
    options = parser.parse_args()
    device = f"{choose_backend('cuda').describe()}, CuPy {cupy.__version__}"
    figures, failures = {}, 0
    for part in parts_of(options.step, TINY if options.tiny else REAL, options.gplearn_cuda):
        # Time on a GPU is dear, so one failure must not cost the other figures.
        try:
            for name, value, unit in part:
                figures[name] = {"value": value, "unit": unit}
                with replacing(options.output) as file:
                    file.write(json.dumps({"device": device, "figures": figures}).encode())
        except (Exception, SystemExit):
            traceback.print_exc()
            failures += 1
    lacks_peer = options.step == "rates" and not options.gplearn_cuda
    remark = "; no --gplearn-cuda given" if lacks_peer else ""
    print(f"{len(figures)} figure(s), {failures} part(s) failed{remark}")
    return failures


if __name__ == "__main__":
    sys.exit(main())
