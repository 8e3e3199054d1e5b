"""What carries arrays between the workers. `Collectives` builds everything else on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np


class Transport(ABC):
    """Sums and gathers arrays across the workers.

    All workers make the same calls in the same order, with arrays of one shape and dtype, and all
    get the same bits back.
    """

    name: str  # as the driver's log shows it

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.step = 0  # how many the workers have taken. Each message carries it.

    @abstractmethod
    def sum(self, array: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def gather(self, vector: np.ndarray) -> np.ndarray:
        """Returns a matrix with each rank's vector as a row."""

    def count_steps(self, count: int) -> None:
        self.step += count


class NetworkTransport(Transport):
    """A transport that reaches other machines."""

    @abstractmethod
    def subgroup(self, ranks: Sequence[int]) -> Transport:
        """Connects these ranks alone, who all call this. It is needed once at most."""


class SingleWorkerTransport(Transport):
    """The transport of a single worker, which exchanges nothing."""

    name = "none"

    def __init__(self) -> None:
        super().__init__(rank=0, size=1)

    def sum(self, array: np.ndarray) -> np.ndarray:
        return array

    def gather(self, vector: np.ndarray) -> np.ndarray:
        return vector[None]
