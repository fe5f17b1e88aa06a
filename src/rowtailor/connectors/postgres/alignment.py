"""Which of a table's columns an event has. pgoutput gives their names and order, but no numbers.

Columns never change their order, new ones come last, and a dropped one keeps its number. So an
event's columns are the table's, less some that were dropped before it or added after it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

Numbers = list[set[int]]
"""For each of an event's columns, the numbers of the table's columns that it may be."""


@dataclass(frozen=True, slots=True)
class Candidate:
    number: int
    names: Collection[str]
    """Every name that the column is known to have had."""
    may_be_skipped: bool
    """Whether an event may lack it and yet have a later column."""
    may_be_too_new: bool
    """Whether it may have been added after the event."""
    is_unaltered: bool = False
    """Whether it was last altered before the event, so that the event uses one of `names`."""


def align(names: Sequence[str], candidates: Sequence[Candidate], *, by_name: bool) -> Numbers:
    """All ways to fit the names to the candidates, or an empty list if there is none.

    `by_name` allows only those in which each column is known to have had its name.
    """

    def fits(name: str, candidate: Candidate) -> bool:
        return name in candidate.names or not (by_name or candidate.is_unaltered)

    def places(name: str, start: int) -> set[int]:
        reachable = _reachable(candidates, start)
        return {place for place in reachable if fits(name, candidates[place])}

    # After each name: the possible counts of candidates that the names so far have used up.
    taken = [{0}]
    for name in names:
        taken.append({place + 1 for start in taken[-1] for place in places(name, start)})

    needed = [not (each.may_be_skipped or each.may_be_too_new) for each in candidates]
    ends = {end for end in taken.pop() if not any(needed[end:])}
    numbers: Numbers = []
    for name in reversed(names) if ends else ():
        numbers.append({candidates[end - 1].number for end in ends})
        ends = {start for start in taken.pop() if any(p + 1 in ends for p in places(name, start))}
    return numbers[::-1]


def _reachable(candidates: Sequence[Candidate], start: int) -> range:
    """The indexes of the candidates that the next name can match, if some are skipped."""
    end = start
    while end < len(candidates) and candidates[end].may_be_skipped:
        end += 1
    return range(start, min(end + 1, len(candidates)))
