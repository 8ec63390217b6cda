"""Which rows a card holds, as the plans on the CPU come and go."""

import numpy as np

from .._kernel import kernel
from .card import Card
from .filter import Filter

# A searcher's least id, its greatest, and its number of rows. It holds all the rows between the
# two but those that were removed before its build, so equal extents mean equal rows.
Extent = tuple[int, int, int]


class Uploads:
    """For searchers on the CPU, those on the card with the same rows. They outlive a new plan."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._extents: dict[kernel.Searcher, Extent] = {}
        self.searchers: dict[Extent, kernel.CudaSearcher] = {}

    def follow(self, plan: kernel.Plan) -> None:
        """Serve this plan's searchers from now on, and free what none of them can use."""
        self._extents = {
            each: self._extents.get(each) or (each.rows.min(), each.rows.max(), each.n_rows)
            for each in plan.searchers
        }
        for extent in self.searchers.keys() - self._extents.values():
            del self.searchers[extent]

    def is_resident(self, on_cpu: kernel.Searcher) -> bool:
        searcher = self.searchers.get(self._extents[on_cpu])
        return searcher is not None and searcher.filter.is_resident

    def searcher_for(
        self,
        on_cpu: kernel.Searcher,
        method: kernel.Method,
        problem: kernel.Problem,
        workers: int | None,
    ) -> kernel.CudaSearcher:
        if (extent := self._extents[on_cpu]) not in self.searchers:
            searcher = method.build(problem, np.sort(on_cpu.rows))
            assert isinstance(searcher, kernel.CudaSearcher)
            searcher.filter = Filter(self._card, searcher, problem.data, workers)
            self.searchers[extent] = searcher
        self.searchers[extent].fallback = on_cpu
        return self.searchers[extent]
