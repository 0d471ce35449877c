"""Runs on a worker's threads parse formulas at the same time."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

from gpusr.expression.parsing import parse

FORMULA = " + ".join(f"sin({number}*x)" for number in range(2, 12))


def parsed_at(depth):
    return parsed_at(depth - 1) if depth else parse(FORMULA, ["x"])


def test_a_collection_may_switch_threads_within_a_parse():
    def switch(*_):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(switch)
    gc.set_threshold(20)
    try:
        with ThreadPoolExecutor(4) as pool:
            programs = set(pool.map(parsed_at, range(40)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(switch)
    assert programs == {parsed_at(0)}
