"""Prepares the graph variants from which engines are built. Run it in a subprocess.

ONNX Runtime can abort at import on a Jetson, so only the paths that need it import it.
"""

from typing import NamedTuple

from edge_tracker.calib.calibration import DEFAULT_METHOD, Calibration, CalibrationMethod
from edge_tracker.calib.dataset import RESTART_FRAMES, CalibrationData, open_sequences, run_tracker
from edge_tracker.calib.samples import create_check_samples, create_scene_samples
from edge_tracker.core.errors import InputError
from edge_tracker.core.manifest import Precision, get_graph_file_name
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.signature import SEARCH_GRAPH
from edge_tracker.export import verification
from edge_tracker.export.plugin_graph import insert_plugins
from edge_tracker.export.precisions import STANDARD, convert_graphs

_MAX_IOU_DROP = 0.03
# Against the FP32 model's own boxes, an improvement also counts as a drop.
_MAX_MODEL_LABELLED_IOU_DROP = 0.12


class GraphVariant(NamedTuple):
    name: str
    graphs: dict[str, bytes]
    uses_plugins: bool = False


class AcceptanceCriteria(NamedTuple):
    """The FP32 outputs, and an engine's largest allowed error in each, by the output's name."""

    reference: verification.ReferenceOutputs
    tolerances: dict[str, float]


class BuildInputs(NamedTuple):
    # The first is the standard variant.
    variants: list[GraphVariant]
    # The files that the built directory holds in addition to its source's.
    files: dict[str, bytes]
    notes: list[str]


def prepare_build(
    model: ModelDirectory,
    precision: Precision,
    data: CalibrationData | None = None,
    method: CalibrationMethod = DEFAULT_METHOD,
) -> BuildInputs:
    if precision != "int8":
        return _create_graph_variants(model, precision)
    from edge_tracker.backends.onnxruntime import open_graphs
    from edge_tracker.calib.sensitivity import calibrate_graphs

    manifest, graphs = model.manifest, model.read_graphs()
    alignment = data.alignment if data else None
    fp32_runners = open_graphs(graphs)
    sequences = open_sequences(data, model, fp32_runners)
    fp32_iou, samples = run_tracker(manifest, fp32_runners, sequences, alignment)
    calibration = calibrate_graphs(graphs, samples, method) if data else Calibration.load(model)
    inputs = _create_graph_variants(model, precision, calibration)
    inputs.files.update(calibration.serialize())
    int8_runners = open_graphs(inputs.variants[0].graphs, disable_optimisation=True)
    int8_iou = run_tracker(manifest, int8_runners, sequences, alignment).mean_iou

    is_model_labelled = bool(data and data.box)
    source = f"{data.path if data else 'the demo scene'}{', model-labelled,' * is_model_labelled}"
    scores = (
        f"mean IoU with a restart every {RESTART_FRAMES} frames on {source} is "
        f"{int8_iou:.3f} in INT8, simulated, and {fp32_iou:.3f} in FP32"
    )
    max_drop = _MAX_MODEL_LABELLED_IOU_DROP if is_model_labelled else _MAX_IOU_DROP
    if fp32_iou - int8_iou > max_drop:
        raise InputError(
            f"INT8 lowers accuracy by more than the limit of {max_drop}: {scores}; "
            "use --precision fp16, or change --calib or --ranges"
        )
    layer_count = len(calibration.graphs[SEARCH_GRAPH].sensitive_layers)
    inputs.notes.append(f"{layer_count} layers that are sensitive to INT8 stay in FP16; {scores}.")
    return inputs


def measure_cpu_fps(model: ModelDirectory) -> float:
    from edge_tracker.backends.onnxruntime import open_graphs

    samples = create_scene_samples(model.manifest)
    return verification.measure_search_fps(open_graphs(model.read_graphs()), samples)


def compute_criteria(
    model: ModelDirectory, precision: Precision, standard: GraphVariant
) -> AcceptanceCriteria:
    samples = create_check_samples(model.manifest)
    reference = verification.compute_reference(model.read_graphs(), samples)
    names = {name for outputs in reference.outputs.values() for name in outputs}
    tolerances = dict.fromkeys(names, verification.GPU_TOLERANCE)
    if precision == "int8":
        from edge_tracker.backends.onnxruntime import open_graphs

        # A GPU's rounding errors differ from the simulation's, but have a similar magnitude.
        runners = open_graphs(standard.graphs, disable_optimisation=True)
        errors = verification.measure_errors(runners, reference)
        tolerances = {name: tolerances[name] + 2 * errors[name].error for name in names}
    return AcceptanceCriteria(reference, tolerances)


def _create_graph_variants(
    model: ModelDirectory, precision: Precision, calibration: Calibration | None = None
) -> BuildInputs:
    conversions = convert_graphs(model, precision, calibration)
    variants = [GraphVariant(name, graphs) for name, graphs in conversions.items()]
    for name, graphs in conversions.items():
        if replaced := {key: x for key, graph in graphs.items() if (x := insert_plugins(graph))}:
            plugin_name = "plugin" if name == STANDARD else f"{name} plugin"
            variants.append(GraphVariant(plugin_name, graphs | replaced, uses_plugins=True))
    # The FP32 files identify the model, so a build never rewrites them.
    graphs = conversions[STANDARD] if precision != "fp32" else {}
    return BuildInputs(variants, {get_graph_file_name(x, precision): graphs[x] for x in graphs}, [])
