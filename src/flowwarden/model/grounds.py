"""What would justify a block, in a form that lets the policy ask: was there enough of it since a given time?"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Grounds:
    """Sessions that a forged address could not have made. It is part of a finding's evidence, as plain JSON."""

    # For people, such as "20 refused logins in one day".
    bar: str
    # When the latest sessions began, in order. Where the bar is high, each time stands for several sessions.
    times_s: Sequence[float]
    # The bar: this many of those times, within this span.
    needed: int = 1
    within_s: float = 0

    def met_at_s(self, after_s: float) -> list[float]:
        """The times at which the bar was met, counting only the sessions that began after `after_s`."""
        times_s = [time_s for time_s in self.times_s if time_s > after_s]
        spans = zip(times_s, times_s[self.needed - 1 :], strict=False)
        return [last_s for first_s, last_s in spans if last_s - first_s <= self.within_s]
