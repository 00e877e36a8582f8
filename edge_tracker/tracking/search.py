"""What a track asks the runtime, and what the runtime returns. Units are frame pixels."""

from typing import NamedTuple, Protocol

from edge_tracker.core.boxes import Box, create_centred_box

# The most regions that a track searches in one frame.
MAX_SEARCH_REGIONS = 8
# The duration of a frame that has no timestamp, and of each frame that a manifest counts.
DEFAULT_FRAME_INTERVAL = 1 / 30
# The width of the area that `Probe.find_proposals` covers, in target sizes.
PROPOSAL_EXTENT = 18

Point = tuple[float, float]
# Width and height.
FrameSize = tuple[int, int]


class SearchRegion(NamedTuple):
    """A search crop's centre, and its Hann window weight."""

    x: float
    y: float
    window: float
    # The target's expected size, relative to the track's box.
    size_factor: float = 1.0
    # How much wider the crop is than a target of that size needs.
    zoom: float = 1.0


class Candidate(NamedTuple):
    """The centre, size and score of the best box in one search region."""

    x: float
    y: float
    width: float
    height: float
    score: float
    # The index of its search among the track's searches in this frame.
    search_index: int = 0

    @property
    def box(self) -> Box:
        return create_centred_box(self.x, self.y, self.width, self.height)


class Probe(Protocol):
    """Measures the current frame for a track that needs more than its planned searches."""

    @property
    def remaining_search_count(self) -> int:
        """What is left of the frame's budget. `search` and `check_backwards` each use one."""

    @property
    def is_camera_missing(self) -> bool:
        """Whether one of two cameras is absent or frozen."""

    def search(self, region: SearchRegion) -> Candidate: ...

    def check_backwards(self, candidate: Candidate, size_factor: float, *, first: bool) -> float:
        """Search the first or the last reliable crop, with `candidate` as the template.

        Return the match's score, negated unless the match is the target's box in that crop.
        """

    def compare_appearance(self, candidate: Candidate) -> float:
        """Return the similarity of the candidate's pixels to the target's, which is at most 1."""

    def find_proposals(self, centre: Point, size_factor: float) -> list[Point]:
        """Return a few positions whose pixels correlate with the target's, best first."""

    def find_remapped_target(self, centre: Point) -> Point | None:
        """Return a nearby position that has the target's edges in another polarity or palette."""

    def has_scene_changed(self) -> bool:
        """Return whether the whole frame is unlike the one of the last template update."""

    def is_occupied(self, candidate: Candidate) -> bool:
        """Return whether another track holds the candidate's object."""
