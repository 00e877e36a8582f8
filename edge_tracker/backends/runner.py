"""The interface between the runtime and the backends that execute its graphs."""

from collections.abc import Mapping
from typing import Protocol

from edge_tracker.core.signature import Arrays

MAX_BATCH_SIZE = 16


class Runner(Protocol):
    def run(self, inputs: Arrays) -> Arrays:
        """Run one graph on 1 to `MAX_BATCH_SIZE` rows. The caller owns the returned arrays."""

    def close(self) -> None:
        """Free the runner's resources. A second call does nothing."""


Runners = Mapping[str, Runner]
