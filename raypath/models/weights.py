"""Load pretrained weights whole, or not at all. timm and Transformers by themselves pass over what does not fit."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from raypath.errors import UsageError
from raypath.words import some

_ANY_CLASSES = 1000
_NOT_RUN = ("pooler", "mask_token")  # parts of a Transformers model that play no part in its features
_FIX = (
    "For a model in `raypath recipe list`, give its name as network.encoder, and its own file or folder as "
    "network.weights. For another, set network.encoder and network.arguments as its card says."
)
_LAYER_SCALE = "LayerScale needs --set network.arguments.init_values=1e-5."


def timm_with_weights(source: str, architecture: str, arguments: Mapping[str, Any], file: str | None) -> Any:
    """The network with the weights of `file`, or else those of `source`. Raises UsageError unless they fit.

    Only the classifier that they were trained with is left out.
    """
    import timm

    overlay = {}
    if file:
        path = Path(file).expanduser()
        _read_tensors(path)
        overlay = {"source": "", "file": str(path), "custom_load": False}  # a hub or folder as source would win
    where = file or source
    missing: list[str] = []
    extra: list[str] = []

    def take_keys(module: torch.nn.Module, incompatible: Any) -> None:
        """They are judged below. Left in these lists, they would make a strict load raise PyTorch's own error."""
        missing.extend(incompatible.missing_keys)
        extra.extend(incompatible.unexpected_keys)
        incompatible.missing_keys.clear()
        incompatible.unexpected_keys.clear()

    # timm first renames the keys of other libraries and resizes position embeddings, so only its own call can tell.
    with _load_hooks(partial(_require_shapes, where, architecture), take_keys):
        network = timm.create_model(source, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    if extra:
        classifier = _classifier_prefixes(source, arguments, network)
        extra = [key for key in extra if not f"{key}.".startswith(classifier)]
    _require_whole(where, architecture, missing, extra)
    return network


def vit_with_weights(name: str, architecture: str, arguments: Mapping[str, Any], file: Path) -> Any:
    """As `timm_with_weights`, for timm's plain vision transformer, with one copy of the weights in memory.

    It also refuses another size of patch, which timm would resample. `name` is the model's, for messages.
    """
    import timm
    from timm.models.vision_transformer import checkpoint_filter_fn

    weights = {key: value.float() for key, value in _read_tensors(file).items() if not key.startswith("head.")}
    with without_weights():
        network: Any = timm.create_model(architecture, **arguments)
    _require_shapes(str(file), name, network, {key: weights[key] for key in weights if key.startswith("patch_embed.")})
    try:
        weights = checkpoint_filter_fn(weights, network)  # it renames DINOv2's keys, and resizes position embeddings
    except RuntimeError as error:
        raise UsageError(f"{file} has other shapes than {name} for pos_embed. {_FIX}") from error
    _require_shapes(str(file), name, network, weights)
    missing, extra = network.load_state_dict(weights, strict=False, assign=True)
    _require_whole(str(file), name, missing, extra)
    return network


@contextmanager
def without_weights() -> Iterator[None]:
    """A network that is built inside has parameters with no values and no memory, until some are assigned to it.

    Its buffers are real, unlike on PyTorch's `meta` device, since a weights file need not hold them all.
    """
    thread = threading.current_thread()

    def emptied(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter:
        if threading.current_thread() is not thread:  # the hook is the whole process's
            return parameter
        return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(emptied):  # type: ignore[arg-type]
        yield


def transformers_with_weights(name: str, arguments: Mapping[str, Any], file: Path | None = None) -> Any:
    """Raises UsageError unless the weights fit. Only the head of the task that they were trained for is left out.

    With `file`, only the config.json is that of `name`.
    """
    from transformers import MODEL_MAPPING, AutoConfig, AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.disable_default_handler()  # it prints to the terminal, where a job has a log file
    network: Any
    if file:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, **arguments)
        kind: Any = MODEL_MAPPING[type(config)]
        weights = _read_tensors(file)
        network, found = kind.from_pretrained(None, config=config, state_dict=weights, output_loading_info=True)
    else:
        network, found = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True, **arguments)
    parts = {part for part, _ in network.named_children()}
    unexpected = [key.removeprefix(f"{network.base_model_prefix}.") for key in found["unexpected_keys"]]
    inside = [key for key in unexpected if key.split(".")[0] in parts]
    missing = _used_for_features(found["missing_keys"])
    _require_whole(str(file or name), "the network in its config.json", missing, _used_for_features(inside))
    return network.float()


def _used_for_features(keys: Sequence[str]) -> list[str]:
    return sorted(key for key in keys if set(key.split(".")).isdisjoint(_NOT_RUN))


@contextmanager
def _load_hooks(before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    """Call `before` and `after` around `load_state_dict` of a network that is built inside the block.

    timm builds and loads in one call, so each module is hooked as it gets its first part.
    """
    hooked: set[torch.nn.Module] = set()

    def on_new_part(module: torch.nn.Module, name: str, part: torch.nn.Module) -> None:
        if module not in hooked:
            hooked.add(module)
            hooks.enter_context(module.register_load_state_dict_pre_hook(on_load))

    def on_load(module: torch.nn.Module, weights: Mapping[str, Any], prefix: str, *_: Any) -> None:
        if not prefix:  # the whole network, and not a part of it
            before(module, weights)
            hooks.enter_context(module.register_load_state_dict_post_hook(after))

    with ExitStack() as hooks:
        hooks.enter_context(register_module_module_registration_hook(on_new_part))
        yield


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A PyTorch file may hold nothing but weights, so no code in it is run."""
    from timm.models import load_state_dict

    try:
        tensors = {key: value for key, value in load_state_dict(str(path)).items() if torch.is_tensor(value)}
    except Exception as error:  # safetensors, pickle and zip each have their own
        raise UsageError(
            f"network.weights: {path} is damaged, or holds more than weights. Give a .safetensors file, or one made "
            "with torch.save(network.state_dict(), FILE)."
        ) from error
    if not tensors:
        raise UsageError(f"network.weights: {path} has no weights at its top level. Save the state_dict alone.")
    return tensors


def _require_shapes(where: str, architecture: str, network: torch.nn.Module, weights: Mapping[str, Any]) -> None:
    own = network.state_dict()
    unfit = [key for key in own if key in weights and own[key].shape != weights[key].shape]
    if unfit:
        raise UsageError(f"{where} has other shapes than {architecture} for {some(unfit, 3)}. {_FIX}")


def _classifier_prefixes(source: str, arguments: Mapping[str, Any], network: Any) -> tuple[str, ...]:
    """How the names of a classifier's weights begin. An encoder has no use for those."""
    import timm

    with without_weights():
        whole = timm.create_model(source, **{**arguments, "num_classes": _ANY_CLASSES})
    only_with_classes = whole.state_dict().keys() - network.state_dict().keys()
    last_layers = network.pretrained_cfg.get("classifier") or ()
    if isinstance(last_layers, str):
        last_layers = [last_layers]
    names = [*only_with_classes, *last_layers]
    return tuple(f"{name}." for name in names)


def _require_whole(where: str, architecture: str, missing: Sequence[str], extra: Sequence[str]) -> None:
    if missing:
        instead = f" It has {some(extra, 3)} instead." if extra else ""
        raise UsageError(f"{where} has no weights for {some(missing, 3)} of {architecture}.{instead} {_FIX}")
    if extra:
        hint = f" {_LAYER_SCALE}" if any(key.endswith(".ls1.gamma") for key in extra) else ""
        raise UsageError(f"{where} has weights that {architecture} has no place for: {some(extra, 3)}. {_FIX}{hint}")
