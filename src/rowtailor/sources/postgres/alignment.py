"""Which of a table's columns an event has. pgoutput gives their names and order, but no numbers.

Columns never change their order, new ones come last, and a dropped one keeps its number. So an
event's columns are the table's, less some that were dropped before it or added after it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

Scores = list[dict[int, int]]


@dataclass(frozen=True, slots=True)
class Candidate:
    number: int
    names: Collection[str]
    """All that it is known to have had."""
    may_be_skipped: bool
    """Whether an event may lack it and yet have a later column."""
    may_be_too_new: bool
    """Whether it may have been added after the event."""


def align(names: Sequence[str], candidates: Sequence[Candidate]) -> list[list[int]] | None:
    """For each name, the numbers of the columns that it may be. None if no choice fits.

    Of all choices that fit, those count in which the most columns have a known name.
    """
    # forward[i][j] is the best score with which the first i names take up the first j candidates.
    forward: Scores = [{0: 0}]
    for name in names:
        scores: dict[int, int] = {}
        for start, score in forward[-1].items():
            for place in _reachable(candidates, start):
                gained = score + (name in candidates[place].names)
                scores[place + 1] = max(scores.get(place + 1, 0), gained)
        forward.append(scores)

    needed = [not (each.may_be_skipped or each.may_be_too_new) for each in candidates]
    complete = {end: score for end, score in forward[-1].items() if not any(needed[end:])}
    if not complete:
        return None
    ends = {end for end, score in complete.items() if score == max(complete.values())}
    numbers: list[list[int]] = []
    for index in reversed(range(len(names))):
        numbers.append([candidates[end - 1].number for end in sorted(ends)])
        ends = {
            start
            for start, score in forward[index].items()
            for place in _reachable(candidates, start)
            if place + 1 in ends
            and score + (names[index] in candidates[place].names) == forward[index + 1][place + 1]
        }
    return numbers[::-1]


def _reachable(candidates: Sequence[Candidate], start: int) -> range:
    """The places that the next name can take."""
    end = start
    while end < len(candidates) and candidates[end].may_be_skipped:
        end += 1
    return range(start, min(end + 1, len(candidates)))
