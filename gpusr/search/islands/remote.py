"""`RemoteWorkers` stand in for one worker. Each has its own islands, and all get the whole front.

A worker does many generations for an order, and has the next order waiting. The coordinator
takes their reports one generation at a time.
"""

import math
import pickle
import time
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gpusr.backends.cluster import POLL_SECONDS, Cluster
from gpusr.data.variables import SearchProgram
from gpusr.errors import NoWorkersError
from gpusr.refine.pipeline import Proposal
from gpusr.search.budget import Budget, children_a_second
from gpusr.search.islands.problem import Problem
from gpusr.search.islands.proposals import Variables
from gpusr.search.islands.session import Order, carry_out, open_session
from gpusr.search.islands.worker import Report
from gpusr.spec.likelihoods.base import Noise

# Orders grow from the first length to the last, so that an easy law is still found at once.
_ORDER_SECONDS = (0.02, 0.25)
_ORDERS_AHEAD = 2
# By the clock, an order has room for so many times the generations that are expected of it.
_HEADROOM = 4
# Workers stop this early, so that their reports arrive in time.
_RETURN_SECONDS = 0.03
# Workers that have come or gone are looked for so often, and last proposals awaited for so long.
_CENSUS_SECONDS, _LAST_SECONDS = 0.5, 5
# So many of the latest immigrants are kept for a worker that joins late.
_REMEMBERED = 64


@dataclass(eq=False)
class _Member:
    address: str
    number: int
    session: Any
    immigrants: list[SearchProgram]
    must_start: bool = True
    orders: int = 0
    tasks: deque[tuple[Any, int]] = field(default_factory=deque)
    """The orders under way, each with its number of children."""


class RemoteWorkers:
    def __init__(self, cluster: Cluster, problem: Problem, budget: Budget) -> None:
        self._cluster, self._budget, self._problem = cluster, budget, pickle.dumps(problem)
        # Otherwise orders have fixed lengths and are taken in turn, so that runs repeat.
        self._ends_by_clock = problem.spec.limits.ends_by_clock
        self._members: deque[_Member] = deque()
        self._reports: deque[Report] = deque()
        self._latest = deque[SearchProgram](maxlen=_REMEMBERED)
        self._joined, self._next_census = 0, 0.0

    def start(self, noise: Noise, seed: int, variables: Variables, factor: SearchProgram) -> None:
        self._noise, self._seed, self._variables, self._factor = noise, seed, variables, factor
        self._latest.clear()
        for member in self._members:
            member.must_start, member.immigrants = True, []

    def receive(self, immigrants: Sequence[SearchProgram]) -> None:
        self._latest += immigrants
        for member in self._members:
            member.immigrants += immigrants

    def advance(self, count: int, is_rough: bool) -> Report:
        """Return the next generation of any worker, or an empty report if the time is up."""
        while not self._reports:
            self._take_census()
            self._give_orders(count, is_rough)
            if self._collect():
                self._give_orders(0, is_rough)
            elif self._budget.out_of_time():
                return Report(0, None)
            else:
                time.sleep(POLL_SECONDS)
        return self._reports.popleft()

    def last_proposals(self) -> list[Proposal]:
        deadline = time.monotonic() + _LAST_SECONDS
        with suppress(NoWorkersError):
            for member in self._members:
                if member.orders:
                    self._order(member, [], is_rough=False)
            while any(member.tasks for member in self._members):
                if not self._collect():
                    if self._budget.out_of_time_to_simplify() or time.monotonic() > deadline:
                        break
                    time.sleep(POLL_SECONDS)
        if self._ends_by_clock:
            # The time ran out before the coordinator came to these generations.
            self._budget.spent += sum(report.evaluations for report in self._reports)
        return [proposal for report in self._reports for proposal in report.proposals or ()]

    def _take_census(self) -> None:
        if self._members and time.monotonic() < self._next_census:
            return
        cluster, addresses = self._cluster, self._cluster.addresses()
        for member in [m for m in self._members if m.address not in addresses]:
            self._lose(member)
        addresses = addresses or cluster.wait_for_workers(self._budget.out_of_time)
        for address in sorted({*addresses} - {member.address for member in self._members}):
            session = cluster.submit(
                address, open_session, self._problem, cluster.backend, cluster.n_jobs
            )
            self._members.append(_Member(address, self._joined, session, [*self._latest]))
            self._joined += 1
        self._next_census = time.monotonic() + _CENSUS_SECONDS

    def _lose(self, member: _Member) -> None:
        self._members.remove(member)
        warnings.warn(f"worker {member.address} is gone, with its recent work", stacklevel=1)

    def _give_orders(self, least: int, is_rough: bool) -> None:
        """Order what the budget has left, and `least` children if nothing is under way."""
        budget, size = self._budget, self._budget.children
        ordered = sum(children for member in self._members for _, children in member.tasks)
        ordered += sum(report.evaluations for report in self._reports)
        left = max(budget.evaluations - budget.spent, least) - ordered
        is_late = budget.seconds_left() <= _RETURN_SECONDS
        for depth in range(_ORDERS_AHEAD):
            for member in self._members:
                if len(member.tasks) == depth and left > 0 and not (is_late and member.orders):
                    expected = self._seconds(member) * children_a_second(self._cluster)
                    expected *= _HEADROOM * self._cluster.workers if self._ends_by_clock else 1
                    children = int(min(math.ceil(expected / size) * size, left))
                    counts = [min(size, children - done) for done in range(0, children, size)]
                    self._order(member, counts, is_rough)
                    left -= children

    @staticmethod
    def _seconds(member: _Member) -> float:
        first, last = _ORDER_SECONDS
        return min(first * (1 + member.orders), last)

    def _order(self, member: _Member, counts: list[int], is_rough: bool) -> None:
        start = self._noise, self._seed + member.number, self._variables, self._factor
        order = Order(
            member.orders,
            start if member.must_start else None,
            member.immigrants,
            counts,
            is_rough,
            self._seconds(member) if self._ends_by_clock else math.inf,
            self._budget.seconds_left() - _RETURN_SECONDS,
        )
        arguments = carry_out, member.session, pickle.dumps(order)
        task = self._cluster.submit(member.address, *arguments, rank=order.number)
        member.tasks.append((task, sum(counts)))
        member.must_start, member.immigrants, member.orders = False, [], member.orders + 1

    def _collect(self) -> bool:
        """Take in the reports of one order, if one is done, and say whether one was."""
        busy = [member for member in self._members if member.tasks]
        awaited = busy if self._ends_by_clock else busy[:1]
        member = next((member for member in awaited if member.tasks[0][0].done()), None)
        if not member:
            return False
        self._members.remove(member)
        self._members.append(member)
        try:
            self._reports += pickle.loads(member.tasks.popleft()[0].result(_LAST_SECONDS))
        except (Exception, CancelledError) as error:  # Dask passes on whatever the worker raised.
            if member.address in self._cluster.addresses():
                self._members.remove(member)
                self._cluster.refuse(member.address, error)
            else:
                self._lose(member)
        return True
