"""The model card, licence and data terms that a built or trained model directory contains."""

import re
from typing import Any

from edge_tracker.core.manifest import Manifest
from edge_tracker.core.model_directory import (
    CPU_MODEL,
    MANIFEST_FILE,
    ModelDirectory,
    find_bundled_models,
)

MODEL_CARD, LICENSE, DATA_TERMS = DOCUMENTS = ("README.md", "LICENSE", "DATA_TERMS.md")

_RELATIVE_LINK = re.compile(rb"!?\[([^\]]*)\]\((?![a-z]+:|#)([^)#\s]+)[^)]*\)")
_TERMS_NOTICE = (
    f"[{LICENSE}]({LICENSE}) covers what this model takes from edge-tracker. The terms of its "
    f"training data, in [{DATA_TERMS}]({DATA_TERMS}), apply as well."
)


def collect_documents(model: ModelDirectory) -> dict[str, bytes]:
    """Return the model's documents for use in another directory, generating any that it lacks."""
    # A directory from an earlier release has none, but may be a build of a bundled model.
    directories = [*filter(model.has_same_network, _open_bundled_models()), model]
    paths = [directory.path / name for directory in directories for name in DOCUMENTS]
    documents = {path.name: path.read_bytes() for path in paths if path.is_file()}
    if len(documents) < len(DOCUMENTS):
        documents = generate_documents(model.manifest) | documents
    if DATA_TERMS.encode() not in documents[MODEL_CARD]:
        documents[MODEL_CARD] += f"\n## Licence and data terms\n\n{_TERMS_NOTICE}\n".encode()
    return {name: _RELATIVE_LINK.sub(_remove_link, text) for name, text in documents.items()}


def generate_documents(
    manifest: Manifest, parent: ModelDirectory | None = None
) -> dict[str, bytes]:
    """Describe a trained model from its provenance and the `parent` that training started from."""
    recipe = manifest.provenance.get("recipe", {})
    start_from, start_checksums = recipe.get("start_from"), manifest.provenance.get("started_from")
    matches = (x for x in _open_bundled_models() if x.get_graph_checksums() == start_checksums)
    parent = parent or next(matches, None)
    if not parent and start_from in find_bundled_models():
        parent = ModelDirectory.open(find_bundled_models()[start_from])
    parent_name = parent.path.resolve().name if parent else start_from
    inherited = collect_documents(parent) if parent else {}

    if parent_name:
        origin = f"Training started from the model `{parent_name}`, whose scores do not apply here."
    elif recipe.get("pretrained"):
        origin = (
            "Training started from no other tracker. A pretrained trunk, where the architecture "
            "has one, starts from timm's ImageNet-1k weights; ImageNet is for non-commercial "
            "research and education."
        )
    else:
        origin = "No model that training started from is recorded."
    card = [
        f"# A trained `{manifest.architecture.name}` model",
        f"{origin} `{MANIFEST_FILE}` holds the recipe and the final losses.",
        "## Scores",
        _describe_validation(manifest.provenance.get("validation")),
        "## Licence and data terms",
        _TERMS_NOTICE,
    ]
    terms = ["# Data terms", origin, _describe_data(recipe.get("data", []))]
    if parent_name:
        fallback = b"That model's terms were not available. They apply to these weights too."
        text = inherited.get(DATA_TERMS, fallback).decode(errors="replace").strip()
        text = re.sub(r"^#", "##", text.removeprefix("# Data terms").strip(), flags=re.MULTILINE)
        terms += [f"## Terms inherited from `{parent_name}`", text]
    return {
        MODEL_CARD: ("\n\n".join(card) + "\n").encode(),
        LICENSE: inherited.get(LICENSE)
        or (find_bundled_models()[CPU_MODEL] / LICENSE).read_bytes(),
        DATA_TERMS: ("\n\n".join(terms) + "\n").encode(),
    }


def _describe_validation(validation: dict[str, Any] | None) -> str:
    if not validation:
        return "This model has no recorded score. Measure one with `edge-tracker evaluate`."
    return (
        f"These weights are from step {validation['step']}. Their success score on the "
        f"validation clips, which selected them, is {validation['best']:.3f}."
    )


def _describe_data(datasets: list[dict[str, Any]]) -> str:
    if not datasets:
        return "The training data is not recorded. Its terms apply to these weights."
    lines = [f"- `{dataset.get('images')}` {dataset.get('name') or ''}" for dataset in datasets]
    heading = "The terms of these data sets, given relative to `--data`, apply to these weights:\n"
    return "\n".join([heading, *map(str.rstrip, lines)])


def _open_bundled_models() -> list[ModelDirectory]:
    return list(map(ModelDirectory.open, find_bundled_models().values()))


def _remove_link(link: re.Match[bytes]) -> bytes:
    """Keep only the text of a link to a file that is not copied with the documents."""
    return link[0] if link[2].decode(errors="replace") in DOCUMENTS else link[1]
