"""Reading a long CSV file, beside pandas."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.table import Selection
from speed.timing import print_table, rates, ratio

_ROWS = 600_000
# In a new process, after the imports. Linux keeps the peak of the resident memory.
_PEAK = """
import re, sys, pathlib, chardet, pandas, pyarrow.compute, pyarrow.csv
from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.table import Selection
def kib(key):
    return int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
path, before = pathlib.Path(sys.argv[1]), kib("VmRSS")
{}
print(kib("VmHWM") - before)
"""


def _tables() -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    rng = np.random.default_rng(0)
    exact = pd.DataFrame(rng.normal(size=(_ROWS, 6)), columns=list("abcdey"))
    logged = exact.round(4).assign(
        time=pd.date_range("2020", periods=_ROWS, freq="s"),
        site=rng.choice(["north", "south, upper"], _ROWS),
    )
    logged.loc[::1000, "a"] = np.nan
    return {
        "3 columns of 3 decimals": (exact[["a", "b", "y"]].round(3), {}),
        "6 columns of 17 digits": (exact, {}),
        "6 with semicolons and decimal commas": (exact.round(4), {"sep": ";", "decimal": ","}),
        "6 with gaps, a time and quoted text": (logged, {}),
    }


def _megabytes(call: str, path: Path) -> str:
    kib = subprocess.check_output([sys.executable, "-P", "-c", _PEAK.format(call), path])
    return f"{int(kib) * 1024 / 1e6:.0f}"


def _row(name: str, frame: pd.DataFrame, dialect: dict[str, Any], repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        frame.to_csv(path, index=False, **dialect)
        ours = partial(read_table, path, Selection(["y"]), Reading())
        table, expected = ours(), frame.dropna()
        if not table.X.assign(y=table.y).equals(expected[[*table.X, "y"]].reset_index(drop=True)):
            sys.exit(f"{name}: the numbers differ from those written")
        speeds = rates([(ours, 1), (partial(pd.read_csv, path, **dialect), 1)], repeats)
        times = [f"{1000 / np.median(speed):.0f}" for speed in speeds]
        calls = (
            "read_table(path, Selection(['y']), Reading())",
            f"pandas.read_csv(path, **{dialect})",
        )
        size, peaks = f"{path.stat().st_size / 1e6:.0f}", [_megabytes(c, path) for c in calls]
    return [name, size, " and ".join(times), ratio(speeds[1], speeds[0]), " and ".join(peaks)]


def csv_files(repeats: int) -> None:
    print(f"\npandas {pd.__version__}")
    header = ["Table", "File, MB", "ms, gpusr and pandas", "Ratio", "Peak memory added, MB"]
    print_table(header, (_row(name, *table, repeats) for name, table in _tables().items()))
