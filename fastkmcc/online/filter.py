"""The interface between the stream estimators and the kernel adaptive filters."""

from typing import Any, Protocol, Self

from fastkmcc.arrays import FloatArray


class OnlineFilter(Protocol):
    """A model that learns rows in order. Its state does not depend on how the rows are split into calls."""

    @property
    def row_count(self) -> int:
        """The number of rows learned."""

    def learn(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, out: FloatArray | None, n_threads: int
    ) -> None:
        """Learn the rows. If ``out`` is given, write to it each row's prediction from before it was learned."""

    def predict(self, X: FloatArray, n_threads: int) -> FloatArray:
        """Return one prediction per row, and change no state."""

    def copy(self) -> Self:
        """Return a copy that can learn without changing this filter."""

    def get_state(self) -> Any:
        """Return the dataclass that a model file stores."""
