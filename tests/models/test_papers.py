"""Checks the networks against their papers."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from edge_tracker.core.manifest import Architecture
from edge_tracker.models.decoders import AnchorDecoder, ResponseDecoder
from edge_tracker.models.fusion import ConvSpec, Fusion
from edge_tracker.models.guidance import CatGuidance, SkipGuidance
from edge_tracker.models.masks import extract_patch
from edge_tracker.models.registry import create_network
from support.networks import create_prior


@pytest.fixture(autouse=True)
def disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def create_crops(size, channels, count=1):
    return torch.randint(256, (count, size, size, channels), dtype=torch.uint8)


def list_shapes(*tensors):
    return [tuple(tensor.shape[1:]) for tensor in tensors]


def randomise_parameters(module):
    for parameter in module.parameters():
        parameter.normal_(std=0.5)
    return module


def apply_pointwise_conv(convolution, features):
    weight, bias = convolution.weight.numpy()[:, :, 0, 0], convolution.bias.numpy()
    return np.einsum("oc,nchw->nohw", weight, features) + bias[:, None, None]


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def test_siammff_has_published_shapes():
    network = create_network(Architecture("siammff")).eval()
    # The two cameras' features are concatenated: 96, 256 and 512 channels each.
    assert list_shapes(*network.extract_features(create_crops(127, 4))) == [
        (192, 61, 61),
        (512, 31, 31),
        (1024, 15, 15),
    ]
    template = network.encode_template(create_crops(127, 4), torch.ones(1, 2))
    output = network.search(create_crops(255, 4), [template])
    assert list_shapes(*output.features) == [
        (256, 31, 31),
        (1024, 31, 31),
        (512, 63, 63),
        (192, 125, 125),
    ]
    assert list_shapes(template, output.maps) == [(3 * 256, 5, 5), (5 * (2 + 4), 25, 25)]
    assert list_shapes(*network.predict_masks(output, [template], torch.zeros(1, 2))) == [
        (63, 63),
        (127, 127),
    ]
    for fusion, channels in zip(network.fusion, (96, 256, 512), strict=True):
        assert [len(fusion.shared), len(fusion.colour), len(fusion.thermal)] == [3, 2, 2]
        assert fusion.aggregation[0].weight.shape == (channels, 5 * channels, 1, 1)


@pytest.mark.parametrize("name", ["rnsf", "siamfc"])
def test_rnsf_and_siamfc_have_published_shapes(name):
    network = create_network(Architecture(name)).eval()
    template = network.encode_template(create_crops(127, 3), torch.ones(1, 2))
    maps = network.search(create_crops(255, 3), [template]).maps
    assert list_shapes(template, maps) == [(256, 6, 6), (1, 17, 17)]
    filters = [m.weight for m in network.trunk.modules() if isinstance(m, torch.nn.Conv2d)]
    assert [(len(f), f.shape[-1]) for f in filters] == [
        (96, 11),
        (256, 5),
        (384, 3),
        (384, 3),
        (256, 3),
    ]
    assert any("attend" in key for key in network.state_dict()) == (name == "rnsf")


def test_skip_guidance_matches_published_equations():
    module = randomise_parameters(SkipGuidance(4))
    x, z = np.random.default_rng(0).normal(size=(2, 2, 4, 3, 3)).astype(np.float32)
    alpha = apply_pointwise_conv(module.from_guide, x)
    beta = apply_pointwise_conv(module.from_guided, z)
    beta = alpha + beta
    theta = apply_pointwise_conv(module.to_logits, np.maximum(beta, 0))
    theta_hat = sigmoid(theta) * beta
    np.testing.assert_allclose(module(torch.tensor(x), torch.tensor(z)), z * theta_hat, atol=1e-5)


def test_cat_guidance_is_gated_shift():
    module = randomise_parameters(CatGuidance(4))
    x, z = np.random.default_rng(0).normal(size=(2, 2, 4, 3, 3)).astype(np.float32)
    shift = apply_pointwise_conv(module.from_guide, x)
    expected = z + sigmoid(apply_pointwise_conv(module.to_logits, np.maximum(shift, 0))) * shift
    np.testing.assert_allclose(module(torch.tensor(x), torch.tensor(z)), expected, atol=1e-5)


@pytest.mark.parametrize("guidance_class", [SkipGuidance, CatGuidance])
def test_guidance_starts_near_identity(guidance_class):
    guide, guided = torch.rand(2, 1, 32, 5, 5)
    torch.testing.assert_close(guidance_class(32)(guide, guided), guided, atol=0.06, rtol=0)


@pytest.mark.parametrize("aggregation", ["adaptive", "sum"])
@pytest.mark.parametrize("guidance", ["skip", "cat", "none"])
def test_fusion_matches_separate_branches(aggregation, guidance):
    conv_specs = [ConvSpec(3, 2, 0), ConvSpec(3, 1, 0)]
    fusion = randomise_parameters(
        Fusion(3, 4, conv_specs, width=4, aggregation=aggregation, guidance=guidance)
    )
    inputs = torch.randn(2, 1, 3, 13, 13)

    def apply_branch(layers, features):
        return layers[1](layers[0](features)[:, :, ::2, ::2].relu()).relu()

    colour, thermal = (
        {
            name: apply_branch(layers, features)
            for name, layers in (*fusion.shared.items(), *specific.items())
        }
        for features, specific in zip(inputs, (fusion.colour, fusion.thermal), strict=True)
    )
    if guidance != "none":
        for name, guide, guided in (
            ("crossover", colour, thermal),
            ("illumination", thermal, colour),
        ):
            guided[name] = fusion.guidance[name](guide[name], guided[name])
    for actual, branches, layer in zip(
        fusion(*inputs), (colour, thermal), fusion.aggregation, strict=True
    ):
        branches = list(branches.values())
        expected = sum(branches) if aggregation == "sum" else layer(torch.cat(branches, 1))
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_extract_patch_equals_zero_padded_slice():
    features = torch.rand(2, 3, 9, 9)
    padded = torch.nn.functional.pad(features, (9, 9, 9, 9))
    actual = extract_patch(features, torch.tensor([[1.0, -2], [4, 0]]), 5)
    torch.testing.assert_close(actual[0], padded[0, :, 9:14, 12:17])
    torch.testing.assert_close(actual[1], padded[1, :, 11:16, 15:20])


def test_anchor_decoder_recovers_box():
    maps = torch.zeros(1, 6, 5, 25, 25)
    maps[0, 0] = 9
    maps[0, :, 3, 10, 15] = torch.tensor([0, 9, 0.5, 0, np.log(2), 0])
    result, peak_centre = AnchorDecoder(25, 8)(
        maps.flatten(1, 2), create_prior((1, 1), (60, 60), 0.42, 0.04)
    )
    width, height = 64 / 2**0.5, 64 * 2**0.5
    np.testing.assert_allclose(result[0], [24 + width / 2, -16, 2 * width, height, 1], atol=1e-3)
    assert peak_centre.tolist() == [[24, -16]]


def test_response_decoder_finds_peak_between_cells():
    decoder = ResponseDecoder(17, 8)
    maps = 6 * torch.exp(-((decoder.centres.T - torch.tensor([19, -29])) ** 2).sum(1) / 400) - 3
    result, _ = decoder(maps.view(1, 1, 17, 17), create_prior((1, 1), (30, 40), 0, 0))
    np.testing.assert_allclose(result[0, :4], [19, -29, 30, 40], atol=1.1)
