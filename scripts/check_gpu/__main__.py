"""Time, test and sanitise gpusr on the GPU, with no network. See docs/gpu.md."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path
from typing import Any

import packages
from running import Command, Result
from steps import IS_PACKED, PREPARING, ROOT, SANITIZER, SECONDS, SELF_SUFFICIENT, Steps

_INTERRUPTED = 130
_LINE_LENGTH = 200
_POLLING_SECONDS = 0.1


def print_row(name: str, result: Result) -> None:
    row = f"{name:12} {result.status:8} {result.seconds:6.1f} s  {result.summary}"
    print(row[:_LINE_LENGTH])
    for line in result.cause:
        print(f"    {line[:_LINE_LENGTH]}")


class Check:
    """Each figure and step is printed and saved as it comes, so that a killed check loses none."""

    def __init__(self, steps: Steps, time_limit: float | None) -> None:
        self._steps, self._time_limit = steps, time_limit
        self.results: dict[str, Result] = {}
        self._measured: dict[str, Any] = {"figures": {}}
        (steps.folder / "check-gpu.log").write_text("")

    def note(self, name: str, result: Result) -> None:
        self.results[name] = result
        print_row(name, result)
        self._save()

    def run(self, step: str) -> None:
        if reason := self._reason_to_skip(step):
            return self.note(step, Result("skipped", summary=reason))
        steps, limit, started = self._steps, self._time_limit or SECONDS[step], {}
        with ThreadPoolExecutor() as pool:
            try:
                for name, words in steps.commands(step).items():
                    log = self._log_of(name)
                    started[name] = Command(words, log, steps.site, steps.environment())
                results = [pool.submit(command.result, limit) for command in started.values()]
                for name, result in zip(started, results, strict=True):
                    while wait([result], _POLLING_SECONDS).not_done:
                        self._take_figures(steps.figures_of(step))
                    self._take_figures(steps.figures_of(step))
                    self.note(name, result.result())
            finally:
                for command in started.values():
                    command.stop()
                pool.shutdown()
                for name in started:
                    self._move_to_log(name)
                self._take_figures(steps.figures_of(step))

    def _reason_to_skip(self, step: str) -> str | None:
        if "build" in self.results and self.results["build"].status != "passed":
            return "needs the build"
        if step == "sanitizers" and not shutil.which(SANITIZER):
            return f"{SANITIZER} is not on the PATH"
        if step == "sanitizers" and self._steps.emulated:
            return "needs a real GPU"
        return None

    def _log_of(self, name: str) -> Path:
        return self._steps.folder / f"{name}.running.log"

    def _move_to_log(self, name: str) -> None:
        with (self._steps.folder / "check-gpu.log").open("ab") as log:
            log.write(f"==== {name}\n".encode() + self._log_of(name).read_bytes() + b"\n")
        self._log_of(name).unlink()

    def _take_figures(self, path: Path) -> None:
        found, known = (
            json.loads(path.read_text()) if path.exists() else {},
            self._measured["figures"],
        )
        new = {name: each for name, each in found.get("figures", {}).items() if name not in known}
        if new:
            self._measured = found | {"figures": known | new}
            self._save()
        for name, figure in new.items():
            print(f"    {name:72} {figure['value']:9.3g} {figure['unit']}")

    def _save(self) -> None:
        results = {name: asdict(result) for name, result in self.results.items()}
        report = {"emulated": self._steps.emulated, "steps": results, **self._measured}
        (self._steps.folder / "check-gpu.json").write_text(json.dumps(report, indent=1) + "\n")


def chosen_steps(only: list[str] | None) -> list[str]:
    if not only:
        return [*SECONDS]
    needed = ["build"] if set(only) <= set(SELF_SUFFICIENT) else PREPARING
    return [step for step in SECONDS if step in (*only, *needed)]


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check-gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="where check-gpu.json and check-gpu.log go")
    choices = [step for step in SECONDS if step not in PREPARING]
    parser.add_argument(
        "--only", nargs="+", choices=choices, metavar="STEP", help=f"of: {', '.join(choices)}"
    )
    parser.add_argument("--time-limit", type=float, help="seconds for a step, in place of its own")
    parser.add_argument("--emulated", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--gplearn-cuda", type=Path, help="the folder that this peer is in")
    return parser.parse_args()


def main() -> int:
    options = read_arguments()
    chosen, peer = chosen_steps(options.only), options.gplearn_cuda
    options.folder.mkdir(parents=True, exist_ok=True)
    # The steps have sessions of their own, so only this process can stop them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.emulated:
        print("REHEARSAL on the emulated device: no figure means anything")
    with tempfile.TemporaryDirectory() as site:
        steps = Steps(
            options.folder.resolve(), Path(site), options.emulated, peer and peer.resolve()
        )
        check = Check(steps, options.time_limit)
        faults = packages.unzip_wheels(ROOT, steps.site) if IS_PACKED else []
        needs = {"for_build": not IS_PACKED, "for_tests": "tests" in chosen}
        if lacking := packages.missing(ROOT, **needs, emulated=steps.emulated):
            summary = "install these, with what they require:"
            check.note("packages", Result("FAILED", summary=summary, cause=lacking + faults))
        try:
            for step in chosen:
                check.run(step)
        except KeyboardInterrupt:
            print("Interrupted.")
            return _INTERRUPTED
    failed = {name: each for name, each in check.results.items() if each.status == "FAILED"}
    print(f"\n{len(failed)} failed. The full output is in {options.folder / 'check-gpu.log'}")
    for name, result in failed.items():
        print_row(name, result)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
