import json
from pathlib import Path

import numpy as np
import pytest

from edge_tracker.datasets.clip_labels import ClipLabels
from edge_tracker.evaluation.protocols import PROTOCOLS, summarise_curves
from support.helpers import get_external_directory, run_cli

LABEL = [10.0, 10, 40, 20]
DISTANT_BOX = [300.0, 300, 40, 20]


def compute_scores(protocol_name, *clips, layout="otb"):
    """Score clips of (boxes, labels), or of (boxes, colour labels, thermal labels)."""
    protocol, curves = PROTOCOLS[protocol_name], []
    for boxes, *ground_truths in ([np.array(x, float) for x in clip] for clip in clips):
        camera_boxes = ground_truths[0], ground_truths[-1]
        labels = ClipLabels("", layout, Path(), ground_truths[0], Path(), camera_boxes=camera_boxes)
        curves.append(protocol.compute_curves(boxes, labels))
    return tuple(summarise_curves(curves, protocol).scores.values())


@pytest.mark.parametrize(
    ("box", "label", "passed_threshold_count", "is_precise"),
    [
        (LABEL, LABEL, 20, True),
        ([30, 10, 40, 20], LABEL, 7, True),
        ([10, 31, 40, 20], LABEL, 0, False),
        (LABEL, [0, 10, 40, 20], 0, True),
        (LABEL, [np.nan] * 4, 0, True),
        ([np.nan] * 4, LABEL, 20, True),
        ([99, 99, 0, 5], LABEL, 20, True),
    ],
)
def test_otb_protocol_matches_toolkit_for_valid_and_invalid_boxes(
    box, label, passed_threshold_count, is_precise
):
    actual = compute_scores("otb", ([DISTANT_BOX, box], [LABEL, label]))
    assert actual == pytest.approx(((20 + passed_threshold_count) / 42, (1 + is_precise) / 2))


def test_otb_protocol_omits_frames_without_target_in_video_layout():
    clip = ([LABEL, DISTANT_BOX, [0, 0, 9, 9]], [LABEL, [np.nan] * 4, [0, 0, 9, 9]])
    assert compute_scores("otb", clip, layout="video") == pytest.approx((20 / 21, 1))


def test_rgbt234_protocol_rounds_boxes_and_uses_best_modality():
    boxes = [[10.4, 9.5, 40, 20], DISTANT_BOX, [150, 150, 9, 9]]
    assert compute_scores("rgbt234", (boxes, [LABEL] * 3, [DISTANT_BOX] * 3)) == pytest.approx(
        (40 / 63, 2 / 3)
    )


def test_gtot_protocol_pools_frames_and_requires_error_under_5_px():
    hits, miss = ([LABEL] * 3, [LABEL] * 3), ([[15, 10, 40, 20]], [LABEL])
    # The curve falls to 0 over the last step; an IoU of 7/9 passes thresholds up to 0.76.
    assert compute_scores("gtot", hits, miss) == pytest.approx(((3 * 0.99 + 0.77) / 4, 3 / 4))


def test_lasher_protocol_adds_normalised_precision():
    clip = ([DISTANT_BOX, [18, 10, 40, 20], [10, 15, 40, 20]], [LABEL] * 3)
    assert compute_scores("lasher", clip)[1:] == pytest.approx((1, 2 / 3))


@pytest.mark.parametrize(
    ("benchmark_name", "tracker", "precision", "success"),
    [
        ("OTB100", "CCOT", 0.898, 0.671),
        ("OTB100", "KCF", 0.696, 0.477),
        ("GTOT", "APFNet", 0.905, 0.737),
        ("GTOT", "JMMAC", 0.902, 0.732),
        ("GTOT", "CAT", 0.889, 0.717),
        ("RGBT234", "JMMAC", 0.790, 0.573),
        ("LasHeR", "APFNet", 0.500, 0.362),
    ],
)
def test_evaluate_reproduces_published_scores(benchmark_name, tracker, precision, success):
    root = get_external_directory("EDGE_TRACKER_SCORING", "labels and results") / benchmark_name
    process = run_cli(
        "evaluate", root / "labels", "--results", root / "results" / tracker, "--json"
    )
    report = json.loads(process.stdout)
    assert (report["precision"], report["success"]) == pytest.approx(
        (precision, success), abs=0.002
    )


def test_default_model_meets_minimum_success_on_otb(otb):
    assert json.loads(run_cli("evaluate", otb, "--json").stdout)["success"] >= 0.6
