import numpy as np
import pytest
from msgspec.structs import replace

torch = pytest.importorskip("torch")

from edge_tracker.backends.torch import open_network
from edge_tracker.calib.samples import create_sample_inputs, create_scene_samples
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Architecture
from edge_tracker.models.correlation import correlate_banded, correlate_grouped
from edge_tracker.models.decoders import BoxDecoder
from edge_tracker.models.registry import create_network, load_network
from support.helpers import MODEL_CORRELATIONS, correlate_in_float64
from support.networks import create_prior


@pytest.mark.parametrize("correlate", [correlate_banded, correlate_grouped])
@pytest.mark.parametrize("model", MODEL_CORRELATIONS)
def test_correlation_matches_definition(model, correlate):
    _, size, kernel_size, padding = MODEL_CORRELATIONS[model]
    search, kernel = (
        np.random.default_rng(n).normal(size=(2, 3, n, n)) for n in (size, kernel_size)
    )
    actual = correlate(torch.tensor(search), torch.tensor(kernel), padding)
    np.testing.assert_allclose(actual, correlate_in_float64(search, kernel, padding), atol=1e-9)


@pytest.mark.parametrize(
    ("window", "size_penalty", "box"),
    [(0, 0, [-32, 40, 40, 60]), (0.9, 0, [8, 4, 20, 30]), (0, 0.5, [8, 4, 20, 30])],
)
def test_box_decoder_weighs_score_against_distance_and_size(window, size_penalty, box):
    maps = torch.zeros(1, 5, 14, 14)
    maps[0, 0] = -20
    maps[0, :, 12, 3] = torch.tensor([3, 0, 0, np.log(2), np.log(2)])
    maps[0, :, 7, 8] = torch.tensor([1, 0, 0.25, 0, 0])
    result, _ = BoxDecoder(14, 8)(maps, create_prior((20, 30), (20, 30), window, size_penalty))
    np.testing.assert_allclose(result[0, :4], box, atol=0.01)


@pytest.mark.parametrize(("row", "column"), [(0, 0), (5, 13), (6, 0), (7, 7), (13, 13)])
def test_box_decoder_pools_cells_around_peak(row, column):
    maps = torch.randn(1, 5, 14, 14, generator=torch.manual_seed(0))
    maps[0, 0, row, column] = 9
    decoder = BoxDecoder(14, 8)
    result, peak_centre = decoder(maps, create_prior((20, 30), (25, 25), 0, 0))
    near = np.s_[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    cells, centres = maps[0][near].numpy(), decoder.centres.view(2, 14, 14)[near].numpy()
    scores = 1 / (1 + np.exp(-cells[0]))
    means = (np.concatenate([centres + 16 * cells[1:3], cells[3:]]) * scores).sum((1, 2))
    centre, log_scale = np.split(means / scores.sum(), 2)
    expected = [*centre, *np.exp(log_scale) * (20, 30), scores.max()]
    np.testing.assert_allclose(result[0], expected, atol=1e-3)
    assert peak_centre.tolist() == [[8 * (column - 7), 8 * (row - 7)]]


def test_box_decoder_returns_finite_box_when_scores_underflow():
    maps = torch.zeros(1, 5, 14, 14)
    maps[0, 0] = -200
    result, _ = BoxDecoder(14, 8)(maps, create_prior((20, 30), (20, 30), 0.5, 0.5))
    np.testing.assert_allclose(result[0, 2:], [20, 30, 0], atol=1e-6)
    assert result.isfinite().all()


def compute_maps(network):
    """Run a network on seeded random crops."""
    template, search = (
        torch.randint(256, (2, x, x, 3 + network.reads_thermal), generator=torch.manual_seed(0))
        for x in (network.template_side, network.search_side)
    )
    with torch.no_grad():
        encoded = network.eval().encode_template(template.byte(), torch.full((2, 2), 30.0))
        return network.search(search.byte(), [encoded]).maps


@pytest.mark.parametrize(
    "options", [{}, {"branch_channels": 16}, {"guidance": "cat"}, {"aggregation": "sum"}], ids=str
)
def test_reparameterise_preserves_siammff_edge_output(options):
    torch.manual_seed(0)
    network = create_network(Architecture("siammff-edge", {"search_side": 80, **options}))
    for parameter in network.fusion.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    expected = compute_maps(network)
    network.reparameterise()
    torch.testing.assert_close(compute_maps(network), expected, atol=1e-4, rtol=1e-4)


def load_into_variant(model, **changes):
    options = model.manifest.architecture.options | changes
    network = create_network(Architecture("rnsf-edge", options))
    network.load_weights_from(load_network(model))
    return network


def test_added_head_blocks_start_as_identity(bundled_model):
    expected = compute_maps(load_network(bundled_model))
    torch.testing.assert_close(
        compute_maps(load_into_variant(bundled_model, head_blocks=5)), expected
    )


def test_network_with_larger_crops_locates_target_before_training(bundled_model):
    network = load_into_variant(bundled_model, template_side=96, search_side=160)
    manifest = replace(bundled_model.manifest, template_side=96, search_side=160)
    samples = create_scene_samples(manifest, 1)
    shifted = np.roll(np.pad(samples.template, [(0, 0), (32, 32), (32, 32), (0, 0)]), 24, 2)
    runners = open_network(network, device="cpu")
    inputs = create_sample_inputs(runners, samples._replace(search=shifted))
    x, y, _, _, score = runners["search"].run(inputs)["result"][0]
    np.testing.assert_allclose((x, y), (24, 0), atol=8)
    assert score > 0.4


@pytest.mark.parametrize(
    "changes", [{"channels": 32}, {"matched_channels": 16}, {"head_blocks": 1}]
)
def test_load_weights_from_rejects_narrower_or_shallower_network(bundled_model, changes):
    with pytest.raises(InputError, match="another architecture"):
        load_into_variant(bundled_model, **changes)


def test_noise_fusion_changes_only_first_crops_and_keeps_scale(bundled_model):
    network = load_network(bundled_model)
    crops = torch.randint(256, (3, 80, 80, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    size = torch.full((3, 2), 30.0)
    clean = network.encode_template(crops, size)
    identical, inverted = (
        network.encode_template(torch.cat([crops, noisy]), size, noisy_count=1)
        for noisy in (crops[:1], 255 - crops[:1])
    )
    torch.testing.assert_close(identical, clean, atol=1e-3, rtol=0)
    changed = (inverted - clean).abs().amax((1, 2, 3)) > 1e-2
    assert changed.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("architecture", "expected_message"),
    [
        (Architecture("other"), "rnsf-edge"),
        (Architecture("rnsf-edge", {"width": 3}), "width"),
        (Architecture("siammff", {"guidance": "gate"}), "guidance"),
        (Architecture("rnsf", {"width": 7}), "multiple of 6"),
        (Architecture("rnsf-edge", {"search_side": 100}), "multiples of 16"),
    ],
)
def test_create_network_rejects_invalid_architecture(architecture, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        create_network(architecture)
