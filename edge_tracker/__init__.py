"""A fast single-object tracker for edge devices."""

from pkgutil import extend_path

# Code that runs from a checkout must still find the CUDA extension in the installed package.
__path__ = extend_path(__path__, __name__)

from edge_tracker.api import MultiTracker, Tracker
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.errors import BackendError, InputError
from edge_tracker.core.frames import Frame
from edge_tracker.core.result import Result
from edge_tracker.integrations.opencv import CvTracker
from edge_tracker.tracking.config import TrackerConfig

__version__ = "0.4.0"

__all__ = [
    "Alignment",
    "BackendError",
    "CvTracker",
    "Frame",
    "InputError",
    "MultiTracker",
    "Result",
    "Tracker",
    "TrackerConfig",
]
