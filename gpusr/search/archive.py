"""The best verified model of each size, for all time."""

from gpusr.model.storage import Record
from gpusr.search.verification import Verifier

# A larger model must beat a smaller one by more than rounding.
_MARGIN = 1 - 1e-9


class Archive:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self.by_size = {1: verifier.constant_model()}

    def offer(self, record: Record) -> None:
        holder = self.by_size.get(record.complexity)
        if holder is None or record.rmse < holder.rmse:
            self.by_size[record.complexity] = record

    def front(self) -> list[Record]:
        """From the smallest model up, each more accurate than the one before."""
        front = [self.by_size[1]]
        for _, record in sorted(self.by_size.items()):
            if (
                front[-1].rmse > self._verifier.exact_rmse
                and record.rmse < _MARGIN * front[-1].rmse
            ):
                front.append(record)
        return front
