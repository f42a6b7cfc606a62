"""Get the encoder that a recipe names. This is the one place that may download, into Hugging Face's cache."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from raypath.errors import UsageError
from raypath.models.encoder import Spec, TransformersEncoder, build_encoder, wrap_timm
from raypath.models.windows import on_grid
from raypath.recipes.schema import CAPSNET, SE_RESNET, Network, Recipe
from raypath.store.files import as_path, is_remote, on_disk
from raypath.words import nearest, some

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def new_encoder(recipe: Recipe) -> tuple[Spec, torch.nn.Module]:
    """A timm name, a hub name or folder in timm's or Transformers' format, or a paper's. Raises UsageError."""
    with ExitStack() as stack:
        local = {}
        for key in ("encoder", "weights"):
            if (given := getattr(recipe.network, key)) and is_remote(path := as_path(given)):
                if not path.exists():
                    raise UsageError(f"network.{key}: there is no {path}. Check the path.")
                local[key] = str(stack.enter_context(on_disk(path)))
        return _new_encoder(recipe, recipe.network.model_copy(update=local))


def _new_encoder(recipe: Recipe, network: Network) -> tuple[Spec, torch.nn.Module]:
    size = recipe.input_size
    decoder: Spec = {}
    if recipe.task == "segment":
        size = on_grid(min(size, 512))
        decoder = {
            "classes": len(recipe.classes),
            "decoder_width": network.decoder_width,
            "stride": network.output_stride,
        }
    torch.manual_seed(recipe.training.seed)
    try:
        if network.encoder == CAPSNET:
            spec: Spec = {"kind": CAPSNET, "shape": network.capsules.model_dump(), "classes": len(recipe.classes)}
            encoder = build_encoder(spec)
        elif network.encoder == SE_RESNET:
            spec = {"kind": SE_RESNET, "widths": network.widths, "classes": len(recipe.classes)}
            encoder = build_encoder(spec)
        elif "/" not in network.encoder and not Path(network.encoder).is_dir():
            spec, encoder = _from_timm(network, network.encoder, network.encoder.split(".")[0], {}, size, decoder)
        else:
            name = re.sub(r"^hf[-_]hub:", "", network.encoder)
            config = _hub_file(name, "config.json")
            if "architecture" in config:
                source = f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}"
                spec, encoder = _from_timm(
                    network, source, config["architecture"], config.get("model_args", {}), size, decoder
                )
            elif decoder:
                raise UsageError(
                    f"{name} is in Transformers' format, but a segmenter needs the stages of a timm encoder."
                )
            else:
                spec, encoder = _from_transformers(network, name)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            output = encoder.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
        shape = {"stride": size // output[0].shape[-1]} if decoder else {"width": output.shape[1]}
    except UsageError:
        raise
    except Exception as error:  # each library and each network has its own
        cause = " ".join(str(error).split())[:300]
        raise UsageError(
            f"The encoder {network.encoder} could not be loaded for tiles of {size} px: {cause} Check the keys under "
            "`network`. Without a network connection, give a file with --set network.weights=FILE."
        ) from error
    return json.loads(json.dumps(spec | {"size": size, "flops": counter.get_total_flops()} | shape)), encoder


def _hub_file(name: str, file: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    return json.loads((Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))).read_bytes())


def _from_timm(
    network: Network, source: str, architecture: str, arguments: dict[str, Any], size: int, decoder: Spec
) -> tuple[Spec, torch.nn.Module]:
    import timm

    if not timm.is_model(architecture):
        raise UsageError(
            f"timm has no encoder '{architecture}'. {nearest(architecture, timm.list_models())} "
            "A weights file goes in network.weights."
        )
    defaults = timm.models.get_pretrained_cfg(architecture)
    arguments = arguments | {"num_classes": 0} | ({"img_size": size} if defaults and defaults.fixed_input_size else {})
    arguments |= network.arguments
    local = {"pretrained_cfg_overlay": {"file": str(Path(network.weights).expanduser())}} if network.weights else {}
    start = torch.get_rng_state()
    body = timm.create_model(source, pretrained=network.pretrained or bool(local), **local, **arguments)  # type: ignore[arg-type]
    if network.weights:
        # timm passes over keys that the file lacks. Those still hold what a twin from the same seed starts with.
        torch.set_rng_state(start)
        twin = timm.create_model(source, **arguments).state_dict()
        if unset := [
            key for key, one in body.named_parameters() if one.ndim > 1 and one.any() and torch.equal(one, twin[key])
        ]:
            raise UsageError(
                f"{network.weights} has no weights for {some(unset, 3)} of {architecture}. Set network.encoder."
            )
    stages = list(network.stages) if network.stages else None
    spec = {
        "kind": "timm",
        "architecture": architecture,
        "arguments": arguments,
        "pooling": network.pooling,
        "stages": stages,
        **decoder,
    }
    return spec, wrap_timm(body, spec)


def _from_transformers(network: Network, name: str) -> tuple[Spec, torch.nn.Module]:
    from transformers import AutoModel
    from transformers.utils import logging

    if network.weights or not network.pretrained:
        raise UsageError(f"{name} brings its own weights. For local ones, give their folder as network.encoder.")
    logging.disable_progress_bar()
    body = AutoModel.from_pretrained(name, trust_remote_code=False, **network.arguments).float()
    try:
        scaling = _IMAGENET | _hub_file(name, "preprocessor_config.json")
    except OSError:
        scaling = _IMAGENET
    config = {key: value for key, value in body.config.to_dict().items() if key != "_name_or_path"}
    spec = {"kind": "transformers", "config": config, "mean": scaling["image_mean"], "std": scaling["image_std"]}
    return spec, TransformersEncoder(body, spec["mean"], spec["std"])
