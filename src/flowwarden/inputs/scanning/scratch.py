"""Memory to work in. Touching fresh memory for every block would cost more than reading the block."""

import math
import threading

import numpy as np

# Blocks differ a little in size.
_HEADROOM = 1.125


class Scratch(threading.local):
    """Each thread has its own, until it ends."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._memory = np.empty(0, dtype)

    def take(self, *shape: int) -> np.ndarray:
        """With any contents. The next call takes the same memory again."""
        size = math.prod(shape)
        if size > len(self._memory):
            self._memory = np.empty(int(size * _HEADROOM), self._memory.dtype)
        return self._memory[:size].reshape(shape)
