"""Pairs rows with columns, one to one, so that the weights of the pairs add up to the most.

This is the Hungarian method for small whole weights. The solvers of SciPy and `lap` need NumPy, and like
`munkres` they take a full matrix, which for two lists of 2,000 items means comparing four million pairs
first. Here a set of columns is the bits of an int, and a pair is weighed only when it is about to be chosen.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator


def best_pairs(features: Iterable[Iterable[int]], weigh: Callable[[int, int], int]) -> dict[int, int]:
    """Return the column of each row in a best pairing. No pair has the weight 0.

    Args:
        features: For each feature of each row, the set of columns that have it too.
        weigh: Gives the weight of a row and a column, which is at most the number of features they share.
    """
    return _Solver(list(map(_columns_by_count, features)), weigh).solve()


def _columns_by_count(features: Iterable[int]) -> dict[int, int]:
    """Group the columns by how many of one row's features they have."""
    groups = {0: -1}  # -1 has every bit set.
    for columns in features:
        regrouped: dict[int, int] = defaultdict(int)
        for count, group in groups.items():
            if having := group & columns:
                regrouped[count + 1] |= having
            if lacking := group & ~columns:
                regrouped[count] |= lacking
        groups = regrouped
    return groups


class _Solver:
    """Gives each row and column a price, such that no pair weighs more than its two prices together.

    A pair is tight if it weighs just that. Only tight pairs are chosen, and the prices of unpaired rows fall
    step by step. Once they are 0, the chosen pairs weigh as much as all prices, so none could weigh more.
    """

    def __init__(self, columns_by_weight: list[dict[int, int]], weigh: Callable[[int, int], int]) -> None:
        self._columns_by_weight, self._weigh = columns_by_weight, weigh  # Upper bounds, until weighed.
        self._highest = max(map(max, columns_by_weight), default=0)
        self._row_prices = [self._highest] * len(columns_by_weight)
        self._column_prices: dict[int, int] = defaultdict(int)
        self._columns_by_price = {0: -1}
        self._column_of: dict[int, int] = {}
        self._row_of: dict[int, int] = {}
        self._unpaired_columns = -1

    def solve(self) -> dict[int, int]:
        for _ in range(self._highest):
            unpaired = [row for row in range(len(self._row_prices)) if row not in self._column_of]
            if not unpaired:
                break
            contested = 0
            for row in unpaired:
                contested = self._pair(row, contested)
            self._reprice([row for row in unpaired if row not in self._column_of], contested)
        return self._column_of

    def _pair(self, start: int, contested: int) -> int:
        """Try to pair a row by moving others. Return the columns that are known to lead to no free one."""
        while True:
            moves, visited = self._find_moves(start, contested)
            if not moves:
                return visited
            if all(self._is_still_tight(row, column) for row, column in moves):
                for row, column in moves:
                    self._column_of[row], self._row_of[column] = column, row
                    self._unpaired_columns &= ~(1 << column)
                return contested

    def _find_moves(self, start: int, visited: int) -> tuple[list[tuple[int, int]], int]:
        """Search breadth first for a chain of rows that each take the next one's column, to a free column."""
        displaced_by: dict[int, int] = {}
        queue: list[Iterable[int]] = [[start]]
        for row in (row for rows in queue for row in rows):
            columns = self._tight_columns(row) & ~visited
            if free := columns & self._unpaired_columns:
                moves = [(row, next(_members(free)))]
                while row != start:
                    moves.append((displaced_by[row], self._column_of[row]))
                    row = displaced_by[row]
                return moves, visited
            visited |= columns
            queue.append(self._holders(columns, row, displaced_by))
        return [], visited

    def _holders(self, columns: int, claimant: int, displaced_by: dict[int, int]) -> Iterator[int]:
        for column in _members(columns):
            displaced_by[self._row_of[column]] = claimant
            yield self._row_of[column]

    def _tight_columns(self, row: int) -> int:
        by_weight, own = self._columns_by_weight[row], self._row_prices[row]
        return sum(by_weight.get(own + price, 0) & group for price, group in self._columns_by_price.items())

    def _is_still_tight(self, row: int, column: int) -> bool:
        """Put a pair's true weight in the place of its upper bound, and tell whether the two are equal."""
        bound, weight = self._row_prices[row] + self._column_prices[column], self._weigh(row, column)
        _move(self._columns_by_weight[row], column, bound, weight)
        return weight == bound

    def _reprice(self, unpaired: list[int], contested: int) -> None:
        for row in unpaired:
            self._row_prices[row] -= 1
        for column in _members(contested):
            self._row_prices[self._row_of[column]] -= 1
            price = self._column_prices[column] = self._column_prices[column] + 1
            _move(self._columns_by_price, column, price - 1, price)


def _move(groups: dict[int, int], column: int, old: int, new: int) -> None:
    if rest := groups.pop(old) & ~(1 << column):
        groups[old] = rest
    groups[new] = groups.get(new, 0) | 1 << column


def _members(columns: int) -> Iterator[int]:
    while columns:
        lowest = columns & -columns
        yield lowest.bit_length() - 1
        columns ^= lowest
