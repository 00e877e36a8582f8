"""Selects the searcher that suits a backend's runners."""

from edge_tracker.backends.device_runner import DeviceRunner
from edge_tracker.backends.runner import Runners
from edge_tracker.runtime.device_searcher import DeviceSearcher
from edge_tracker.runtime.host_searcher import HostSearcher
from edge_tracker.runtime.searcher import Searcher


def create_searcher(runners: Runners, *, masks: bool, max_batch_size: int) -> Searcher:
    """Take ownership of `runners`. With `masks`, the segment graph does the searching."""
    device_runners = {name: x for name, x in runners.items() if isinstance(x, DeviceRunner)}
    if len(device_runners) == len(runners):
        return DeviceSearcher(device_runners, masks=masks, max_batch_size=max_batch_size)
    return HostSearcher(runners, masks=masks, max_batch_size=max_batch_size)
