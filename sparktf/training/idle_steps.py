"""The arithmetic by which an optimizer's steps on an unused row of a table are made up later.

A row without a gradient still changes: its slots (the optimizer's state for it) shrink by a factor
at each step, and its momentum moves its weights. After any number of such idle steps, that movement
follows from the old slots and from a few sums over the steps,

    sums[j] = step_size(1) * kernel[0, j] + step_size(2) * kernel[1, j] + ...

which are the same for all rows that were last used at the same step.

The rules take the arrays of any library. `ops` is its module, and has `sqrt` and `maximum`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial

Array = Any
Slots = Sequence[Array]

_LONGEST_KERNEL = 4096
_MOST_TERMS = 20
_SMALLEST_EPSILON = 1e-15  # below it, a velocity that underflows would change the result


@dataclass(frozen=True)
class Gradient:
    """The sum of each used row's gradients, and the sum of their squares.

    Keras squares the gradients of a repeated id before it adds them.
    """

    total: Array
    squares: Array


class Rule(ABC):
    """One optimizer's update, for the rows that a batch has used and for the others."""

    @abstractmethod
    def update(
        self, ops: Any, slots: Slots, gradient: Gradient, step_size: Array
    ) -> tuple[Array, Slots]:
        """Returns what a step subtracts from used rows, and their new slots."""

    @abstractmethod
    def decays(self, dtype: np.dtype) -> list[float]:
        """Returns the factor by which each slot shrinks in an idle step, rounded as Keras's is."""

    def step_size(self, ops: Any, rate: Array, step: Array) -> Array:
        """Returns the size of the optimizer's `step`, counted from 1, at this learning rate."""
        return rate

    def kernel(self, dtype: np.dtype) -> np.ndarray | None:
        """Returns a row for each idle step that moves the weights by more than a rounding error.

        None means that no kernel of a useful size is accurate.
        """
        return np.zeros((0, 0))

    def kernel_factor(self, step_size: Array) -> Array:
        """Returns what a step multiplies its row of the kernel by."""
        return 1.0  # the momentum has the learning rate in it already

    def drift(self, ops: Any, slots: Slots, sums: Sequence[Array]) -> Array:
        """Returns what the idle steps have subtracted. It is not called for an empty kernel."""
        return slots[0] * sums[0]


@dataclass(frozen=True)
class Adam(Rule):
    """Adam's rule. Its slots are the momentum, the velocity and, with `amsgrad`, its maximum.

    With s = sqrt(v), the k-th idle step subtracts `size * b1^k * m / (s * b2^(k/2) + epsilon)`.
    For any e near epsilon, that is `size * m / (s + e)` times a smooth function of
    z = (s - e) / (s + e), which lies in [-1, 1]. The kernel's k-th row holds the coefficients of a
    polynomial in z that stands in for that function.
    """

    beta_1: float
    beta_2: float
    epsilon: float
    amsgrad: bool

    def update(
        self, ops: Any, slots: Slots, gradient: Gradient, step_size: Array
    ) -> tuple[Array, Slots]:
        momentum, velocity, *largest = slots
        momentum = momentum + (gradient.total - momentum) * (1 - self.beta_1)
        velocity = velocity + (gradient.squares - velocity) * (1 - self.beta_2)
        slots = [momentum, velocity, *(ops.maximum(each, velocity) for each in largest)]
        return momentum * step_size / (ops.sqrt(slots[-1]) + self.epsilon), slots

    def decays(self, dtype: np.dtype) -> list[float]:
        betas = [1 - float(dtype.type(1 - each)) for each in (self.beta_1, self.beta_2)]
        return betas + [1.0] * self.amsgrad

    def step_size(self, ops: Any, rate: Array, step: Array) -> Array:
        beta_1, beta_2 = (float(np.float32(each)) for each in (self.beta_1, self.beta_2))
        return rate * ops.sqrt(1 - beta_2**step) / (1 - beta_1**step)

    def kernel(self, dtype: np.dtype) -> np.ndarray | None:
        of_momentum, *_, of_divisor = self.decays(dtype)
        if of_divisor <= 0 or self.epsilon < _SMALLEST_EPSILON:
            return None
        steps = _steps_that_count(of_momentum / math.sqrt(of_divisor), dtype)
        if steps is None:
            return None

        def exact(z: np.ndarray) -> np.ndarray:
            of_s, of_epsilon = (1 + z[:, None]) / 2, (1 - z[:, None]) / 2 * self._typical_decay
            return of_momentum**steps / (of_s * of_divisor ** (steps / 2) + of_epsilon)

        tried = chebyshev.chebpts2(8 * _MOST_TERMS)
        wanted = exact(tried)
        for terms in range(1, _MOST_TERMS + 1):
            nodes = chebyshev.chebpts1(terms)
            kernel = np.linalg.solve(polynomial.polyvander(nodes, terms - 1), exact(nodes))
            error = np.abs(polynomial.polyvander(tried, terms - 1) @ kernel - wanted)
            is_close = error.max(0).sum() <= _tolerance(dtype) * wanted.min(0).sum()
            # Large coefficients that cancel would magnify the rounding.
            if is_close and np.abs(kernel).sum() <= 4 * wanted.min(0).sum():
                return kernel.T
        return None

    def kernel_factor(self, step_size: Array) -> Array:
        return step_size

    def drift(self, ops: Any, slots: Slots, sums: Sequence[Array]) -> Array:
        middle = self.epsilon / self._typical_decay
        divisor = ops.sqrt(slots[-1]) + middle
        z, total = 1 - 2 * middle / divisor, sums[-1]
        for coefficient in reversed(sums[:-1]):
            total = total * z + coefficient
        return slots[0] * total / divisor

    @property
    def _typical_decay(self) -> float:
        """How far s shrinks in the steps that count. With e to match, fewer terms will do."""
        return 1.0 if self.amsgrad else self.beta_2 ** (1.5 / (1 - self.beta_1))


@dataclass(frozen=True)
class RMSprop(Rule):
    """RMSprop's rule. Its slots are the momentum if any, the velocity, and a `centered` mean."""

    rho: float
    momentum: float
    epsilon: float
    centered: bool

    def update(
        self, ops: Any, slots: Slots, gradient: Gradient, step_size: Array
    ) -> tuple[Array, Slots]:
        velocity, *mean = slots[bool(self.momentum) :]
        velocity = self.rho * velocity + (1 - self.rho) * gradient.squares
        mean = [self.rho * each + (1 - self.rho) * gradient.total for each in mean]
        variance = velocity - mean[0] * mean[0] if mean else velocity
        change = step_size * gradient.total / ops.sqrt(variance + self.epsilon)
        if not self.momentum:
            return change, [velocity, *mean]
        change = self.momentum * slots[0] + change
        return change, [change, velocity, *mean]

    def decays(self, dtype: np.dtype) -> list[float]:
        factors = [self.momentum] * bool(self.momentum) + [self.rho] * (1 + self.centered)
        return [float(dtype.type(each)) for each in factors]

    def kernel(self, dtype: np.dtype) -> np.ndarray | None:
        return _geometric(self.momentum, 1, dtype) if self.epsilon >= _SMALLEST_EPSILON else None


@dataclass(frozen=True)
class SGD(Rule):
    """SGD's rule. Its one slot, if it has any, is the momentum."""

    momentum: float
    nesterov: bool

    def update(
        self, ops: Any, slots: Slots, gradient: Gradient, step_size: Array
    ) -> tuple[Array, Slots]:
        change = gradient.total * step_size
        if not slots:
            return change, slots
        momentum = slots[0] * self.momentum - change
        return change - momentum * self.momentum if self.nesterov else -momentum, [momentum]

    def decays(self, dtype: np.dtype) -> list[float]:
        return [float(dtype.type(self.momentum))] if self.momentum else []

    def kernel(self, dtype: np.dtype) -> np.ndarray | None:
        return _geometric(self.momentum, -self.momentum if self.nesterov else -1, dtype)


@dataclass(frozen=True)
class Adagrad(Rule):
    """Adagrad's rule. Its one slot is the sum of squares."""

    epsilon: float

    def update(
        self, ops: Any, slots: Slots, gradient: Gradient, step_size: Array
    ) -> tuple[Array, Slots]:
        squares = slots[0] + gradient.squares
        return step_size * gradient.total / ops.sqrt(squares + self.epsilon), [squares]

    def decays(self, dtype: np.dtype) -> list[float]:
        return [1.0]

    def kernel(self, dtype: np.dtype) -> np.ndarray | None:
        return np.zeros((0, 0)) if self.epsilon >= _SMALLEST_EPSILON else None


def _geometric(momentum: float, factor: float, dtype: np.dtype) -> np.ndarray | None:
    if not momentum:
        return np.zeros((0, 0))
    ratio = float(dtype.type(momentum))
    steps = _steps_that_count(ratio, dtype)
    return None if steps is None else factor * ratio ** steps[:, None]


def _steps_that_count(ratio: float, dtype: np.dtype) -> np.ndarray | None:
    """Returns 1, 2, ... for as long as a movement that shrinks by `ratio` can be noticed."""
    if not 0 <= ratio < 1:
        return None
    count = math.ceil(math.log(_tolerance(dtype) / 16, ratio)) if ratio else 1
    return np.arange(1.0, count + 1) if count <= _LONGEST_KERNEL else None


def _tolerance(dtype: np.dtype) -> float:
    return max(float(np.finfo(dtype).eps), 1e-13)
