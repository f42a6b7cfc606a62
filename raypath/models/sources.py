"""Get the encoder that a recipe names. This is the one place that may download, into Hugging Face's cache."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from raypath.errors import UsageError
from raypath.io.files import as_path, is_remote, on_disk
from raypath.models.encoder import TransformersEncoder, build_encoder, with_layers, wrap_timm
from raypath.models.hub import CONFIG, download_failure, downloaded_weights, json_file, weights_in
from raypath.models.spec import CLASS_TOKEN, CLASS_TOKEN_AND_MEAN, MEAN_TOKEN, NetworkSpec
from raypath.models.weights import timm_with_weights, transformers_with_weights, vit_with_weights
from raypath.models.windows import STEP_PX, on_grid
from raypath.recipes.foundation import HUB_PREFIX, FoundationModel, foundation_models
from raypath.recipes.schema import CAPSNET, SE_RESNET, Network, Recipe
from raypath.words import listed, nearest

_SCALING = ("mean", "std")
_MOST_MEASURED_PX = 512  # a segmenter takes any size, so its work is counted on an image no larger than this
_PREPROCESSOR = "preprocessor_config.json"
_CLASS_TOKENS = ("cls_token", "class_embedding")  # what Transformers' networks call it
GIVE_SCALING = "give --set 'network.mean=[R, G, B]' --set 'network.std=[R, G, B]', for pixels from 0 to 1."


def new_encoder(recipe: Recipe) -> tuple[NetworkSpec, torch.nn.Module]:
    """A foundation model's, timm's or a paper's name; or a hub id or folder. Raises UsageError."""
    with ExitStack() as stack:
        local = {}
        for key in ("encoder", "weights"):
            given = getattr(recipe.network, key)
            if not given or not is_remote(as_path(given)):
                continue
            path = as_path(given)
            if not path.exists():
                raise UsageError(f"network.{key}: there is no {path}. Check the path.")
            local[key] = str(stack.enter_context(on_disk(path)))
        return _new_encoder(recipe, recipe.network.model_copy(update=local))


def _new_encoder(recipe: Recipe, network: Network) -> tuple[NetworkSpec, torch.nn.Module]:
    size = recipe.input_size
    decoder: dict[str, int] = {}
    if recipe.task_settings.has_decoder:
        size = on_grid(min(size, _MOST_MEASURED_PX))
        decoder = {
            "classes": len(recipe.classes),
            "decoder_width": network.decoder_width,
            "stride": network.output_stride,
        }
    torch.manual_seed(recipe.training.seed)
    try:
        spec, encoder = _from_any_source(network, len(recipe.classes), size, decoder)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            output = encoder.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
        shape = {"stride": size // output[0].shape[-1]} if decoder else {"width": output.shape[1]}
    except UsageError:
        raise
    except Exception as error:  # each library and each network has its own
        failure = download_failure(error, network)
        if failure:
            raise UsageError(failure) from error
        cause = " ".join(str(error).split())[:300]
        raise UsageError(
            f"The encoder {network.encoder} could not be loaded for tiles of {size} px: {cause} Check the keys under "
            "`network`."
        ) from error
    stated = spec.to_json() | {"size": size, "flops": counter.get_total_flops()} | shape
    return NetworkSpec(**json.loads(json.dumps(stated))), encoder  # as it will be when it is read back


def _from_any_source(
    network: Network, classes: int, size: int, decoder: dict[str, int]
) -> tuple[NetworkSpec, torch.nn.Module]:
    """`decoder` has a segmenter's fields of the spec, and is empty for an encoder."""
    if network.encoder == CAPSNET:
        spec = NetworkSpec(CAPSNET, shape=network.capsules.model_dump(), classes=classes)
        return spec, build_encoder(spec)
    if network.encoder == SE_RESNET:
        spec = NetworkSpec(SE_RESNET, widths=network.widths, classes=classes)
        return spec, build_encoder(spec)
    if network.foundation_model:
        return _from_foundation_model(network, network.foundation_model, size, decoder)
    if "/" in network.encoder or Path(network.encoder).is_dir():
        return _from_hub_or_folder(network, size, decoder)
    architecture, _, _ = network.encoder.partition(".")  # what follows names a set of timm's weights
    return _from_timm(network, network.encoder, architecture, {}, size, decoder)


def _from_foundation_model(
    network: Network, model: FoundationModel, size: int, decoder: dict[str, int]
) -> tuple[NetworkSpec, torch.nn.Module]:
    if decoder and not _can_segment(model):
        fitting = listed((name for name, other in foundation_models().items() if _can_segment(other)), "or")
        raise UsageError(f"{model.name} cannot be a segmenter's encoder. Set network.encoder to {fitting}.")
    network = network.model_copy(update={"mean": network.mean or model.mean, "std": network.std or model.std})
    pooling: str = CLASS_TOKEN if network.pooling == CLASS_TOKEN else model.pooling
    local = as_path(network.weights) if network.weights else None
    if model.architecture:
        return _from_foundation_vit(network, model, local, size, pooling, decoder)
    if not local or local.is_dir():
        return _from_transformers(network, str(local or model.hub_id), pooling)
    has_config = (local.parent / CONFIG).is_file()
    return _from_transformers(network, str(local.parent) if has_config else model.hub_id, pooling, local)


def _can_segment(model: FoundationModel) -> bool:
    """A decoder reads timm's stages, and windows must hold whole patches."""
    return bool(model.architecture) and STEP_PX % model.patch_px == 0


def _from_foundation_vit(
    network: Network, model: FoundationModel, local: Path | None, size: int, pooling: str, decoder: dict[str, int]
) -> tuple[NetworkSpec, torch.nn.Module]:
    """The user's arguments win over those of a config.json, and those over the table's."""
    import timm

    architecture, stated, file = model.architecture, {}, local
    if local and local.is_dir():
        file = weights_in(local)
        if (local / CONFIG).is_file():
            stated = json_file(str(local), CONFIG).get("model_args", {})
            stated.pop("reg_tokens", None)  # or Virchow2's folder would pass for Virchow's, whose licence is freer
    elif not local and network.pretrained:
        config = json_file(model.hub_id, CONFIG)
        architecture, stated = config.get("architecture", architecture), config.get("model_args", {})
        file = downloaded_weights(model.hub_id)
    # With a dynamic size, a tile that ends between two patches is padded, and not cropped.
    as_encoder = {"img_size": size, "dynamic_img_size": True, "num_classes": 0, "global_pool": "token"}
    arguments = model.arguments | stated | as_encoder | network.arguments
    if file:
        body = vit_with_weights(model.name, architecture, with_layers(arguments), file)
    else:
        body = timm.create_model(architecture, **with_layers(arguments))
    stages = list(network.stages) if network.stages else None
    if stages or network.pooling == "stages":
        pooling = "stages"
    given = _given_scaling(network) | (decoder or _dropout(network))
    spec = NetworkSpec("timm", architecture=architecture, arguments=arguments, pooling=pooling, stages=stages, **given)
    return spec, wrap_timm(body, spec)


def _from_hub_or_folder(network: Network, size: int, decoder: dict[str, int]) -> tuple[NetworkSpec, torch.nn.Module]:
    name = HUB_PREFIX.sub("", network.encoder)
    config = json_file(name, CONFIG)
    is_timms_format = "architecture" in config
    if not is_timms_format:
        if decoder:
            raise UsageError(f"{name} is in Transformers' format, but a segmenter needs the stages of a timm encoder.")
        if network.weights:
            raise UsageError(f"{name} brings its own weights. For local ones, give their folder as network.encoder.")
        return _from_transformers(network, name, CLASS_TOKEN if network.pooling == CLASS_TOKEN else "")
    stated = config.get("pretrained_cfg", config) | _given_scaling(network)
    is_trained = network.pretrained or network.weights
    if is_trained and not all(key in stated for key in _SCALING):
        raise _unknown_scaling(name, "its config.json lacks mean or std")
    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
    return _from_timm(network, source, config["architecture"], config.get("model_args", {}), size, decoder)


def _from_timm(
    network: Network, source: str, architecture: str, arguments: dict[str, Any], size: int, decoder: dict[str, int]
) -> tuple[NetworkSpec, torch.nn.Module]:
    import timm

    if not timm.is_model(architecture):
        suggestion = nearest(architecture, [*foundation_models(), *timm.list_models()])
        raise UsageError(f"There is no encoder '{architecture}'. {suggestion} A weights file goes in network.weights.")
    defaults = timm.models.get_pretrained_cfg(architecture)
    arguments = arguments | {"num_classes": 0}
    if defaults and defaults.fixed_input_size:
        arguments["img_size"] = size
    dropout = {} if decoder else _dropout(network)
    if dropout:
        arguments["drop_rate"] = network.dropout
    arguments |= network.arguments
    # timm's own weights fit its own architectures, and some lack an unused part on purpose.
    is_timms_own = (":" not in source or source.startswith("hf-hub:timm/")) and not network.arguments
    if network.weights or (network.pretrained and not is_timms_own):
        body = timm_with_weights(source, architecture, with_layers(arguments), network.weights)
    else:
        body = timm.create_model(source, pretrained=network.pretrained, **with_layers(arguments))
    stages = list(network.stages) if network.stages else None
    pooling = network.pooling if decoder else _timm_pooling(network, body)
    given: dict[str, Any] = _given_scaling(network) | dropout | decoder
    spec = NetworkSpec("timm", architecture=architecture, arguments=arguments, pooling=pooling, stages=stages, **given)
    return spec, wrap_timm(body, spec)


def _timm_pooling(network: Network, body: Any) -> str:
    """A transformer's features begin with its class token, also where its own output is its mean patch."""
    has_class_token = getattr(body, "cls_token", None) is not None and getattr(body, "num_prefix_tokens", 0) > 0
    if network.pooling == CLASS_TOKEN and not has_class_token:
        raise _no_class_token(network)
    reads_output = network.pooling == "native" or (network.pooling == "auto" and not network.stages)
    is_distilled = hasattr(body, "dist_token")  # it averages that with its class token
    gives_other = is_distilled or getattr(body, "global_pool", "token") != "token"
    return CLASS_TOKEN_AND_MEAN if has_class_token and reads_output and gives_other else network.pooling


def _no_class_token(network: Network) -> UsageError:
    return UsageError(f"{network.encoder} has no class token that can be read. Leave out network.pooling.")


def _from_transformers(
    network: Network, name: str, pooling: str, file: Path | None = None
) -> tuple[NetworkSpec, torch.nn.Module]:
    if not network.pretrained and not network.weights:
        raise UsageError(f"{name} is in Transformers' format, and brings its weights. Leave out network.pretrained.")
    if network.stages or network.pooling == "stages":
        raise UsageError(
            f"{name} is in Transformers' format, of which only the last stage is read. Leave out network.stages and "
            "network.pooling."
        )
    scaling = _given_scaling(network)
    if len(scaling) < len(_SCALING):
        scaling = _preprocessor_scaling(name) | scaling
    body = transformers_with_weights(name, network.arguments, file)
    config = {key: value for key, value in body.config.to_dict().items() if key != "_name_or_path"}
    distillation_tokens = 1 if config["model_type"] == "deit" else 0
    first_patch = 1 + config.get("num_register_tokens", 0) + distillation_tokens
    if not any(key.endswith(_CLASS_TOKENS) for key in body.state_dict()):
        if network.pooling == CLASS_TOKEN:
            raise _no_class_token(network)
        pooling = MEAN_TOKEN
    given = scaling | _dropout(network)
    spec = NetworkSpec("transformers", config=config, first_patch=first_patch, pooling=pooling, **given)
    return spec, TransformersEncoder(body, spec)


def _dropout(network: Network) -> dict[str, Any]:
    return {"dropout": network.dropout} if network.dropout and not network.frozen else {}


def _given_scaling(network: Network) -> dict[str, Any]:
    return network.model_dump(include=set(_SCALING), exclude_none=True)


def _preprocessor_scaling(name: str) -> dict[str, Any]:
    """The mean and spread, for pixels from 0 to 1, that have the effect of a Transformers image processor."""
    try:
        stated = json_file(name, _PREPROCESSOR)
    except OSError:
        raise _unknown_scaling(name, f"no {_PREPROCESSOR} was found") from None
    if not stated.get("do_normalize", True):
        stated |= {"image_mean": 0, "image_std": 1}
    if stated.get("image_mean") is None or stated.get("image_std") is None:
        raise _unknown_scaling(name, f"its {_PREPROCESSOR} lacks image_mean or image_std")
    factor = stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
    white = 255 * factor
    return {key: (np.broadcast_to(stated[f"image_{key}"], 3) / white).tolist() for key in _SCALING}


def _unknown_scaling(name: str, cause: str) -> UsageError:
    return UsageError(f"{name} does not say how its input is scaled: {cause}. Read its card, and {GIVE_SCALING}")
