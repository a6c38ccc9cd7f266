"""Refuses staleness in a program that throws gradients away, as a GAN does its critic's.

A stale result arrives in a later pass than its own. Such a program would apply the gradients that
it meant to drop, and drop those that it meant to apply.
"""

from .._errors import StateError
from .model import Model
from .sync import Bucket

# Fewer discards are those of a program that skips a bad batch now and then.
_LEAST_DISCARDS, _MOST_UPDATES_EACH = 3, 16


class Discards:
    def __init__(self, model: Model) -> None:
        self._model, self._version = model, model.version()
        self._updates = self._discards = 0
        self._has_updated = False  # before the passes whose gradients are now in `.grad`

    def excuse(self) -> None:
        """For gradients that the program has no use for, such as those that are not finite."""
        self._has_updated = False

    def note_result(self, buckets: list[Bucket]) -> None:
        """Zeros, as when no stale step is due yet, look cleared though the program keeps them."""
        # Looking reads the gradients, so only a program that seems to discard pays for it.
        if self._discards > 0 and not any(bucket.values.any() for bucket in buckets):
            self.excuse()

    def check(self, *, accumulates: bool) -> None:
        """At the start of a step."""
        last, self._version = self._version, self._model.version()
        if last != self._version:
            self._updates += 1
            self._has_updated = True
        elif self._has_updated and not accumulates:
            self._discards += 1
            self._has_updated = False
        if self._discards >= max(_LEAST_DISCARDS, self._updates / _MOST_UPDATES_EACH):
            raise StateError(
                "the program clears gradients that no optimizer has used, and with staleness those "
                "are another pass's; run such passes under no_sync(), or leave out staleness"
            )
