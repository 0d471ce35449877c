"""The best verified model of each size, for all time, and the choice among them."""

import math

from gpusr.expression.program import Program
from gpusr.model.storage import Record
from gpusr.search.verification import Verifier

# A larger model must beat a smaller one by more than rounding.
_MARGIN = 1 - 1e-9


class Archive:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._by_size = {1: verifier.constant_model()}

    def offer(self, program: Program) -> float:
        """Keep the program if it is the best of its size. Returns its true RMS error."""
        record = self._verifier.verify(program)
        if record is None:
            return math.inf
        holder = self._by_size.get(len(record.program))
        if holder is None or record.rmse < holder.rmse:
            self._by_size[len(record.program)] = record
        return record.rmse

    def front(self) -> list[Record]:
        """From the smallest model up, each more accurate than the one before."""
        front = [self._by_size[1]]
        for _, record in sorted(self._by_size.items()):
            if (
                front[-1].rmse > self._verifier.exact_rmse
                and record.rmse < _MARGIN * front[-1].rmse
            ):
                front.append(record)
        return front

    def shortest_description(self, symbols: int) -> Record:
        """The member of the front that, with its residuals, describes the target most briefly."""
        rows, front = self._verifier.rows, self.front()

        def log_error(record: Record) -> float:
            return math.log(max(record.rmse, self._verifier.exact_rmse, math.ulp(0)))

        def nats(record: Record) -> float:
            saved_per_row = log_error(front[0]) - log_error(record)
            # A closer fit needs more digits in each constant, so none can explain a row for free.
            per_constant = saved_per_row + math.log(rows) / 2
            constants = sum(node.name == "constant" for node in record.program)
            # A constant and the operator that attaches it are one choice.
            choices = max(len(record.program) - constants, 1)
            return choices * math.log(symbols) + constants * per_constant - rows * saved_per_row

        return min(front, key=nats)
