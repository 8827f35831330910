"""A model's configuration and weights, as an .npz file that holds no code."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming, replacing
from harp_jax.models.base import ModelConfig
from harp_jax.models.registry import CONFIGS
from harp_jax.npz import load_arrays
from harp_jax.options import OBJECTIVES, check_choice

FORMAT = 1
WEIGHTS_VERSION = 1
MODEL_FILE = "model.npz"


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(leaf) for name, leaf in _named_leaves(tree).items()}


def check_format(version: Any, known: int) -> None:
    if version != known:
        raise InputError(
            f"checkpoint format {version} is newer than this release; upgrade harp_jax"
        )


def load_header(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    try:
        header = json.loads(str(arrays["header"]))
        version = header["format"]
    except (KeyError, TypeError, ValueError):
        raise InputError("not a checkpoint; give the workdir of `harp train`") from None
    check_format(version, FORMAT)
    return header


def load_tree(arrays: dict[str, np.ndarray], like: Any) -> Any:
    """Fills a pytree that has the structure, shapes and types of `like`."""
    expected = _named_leaves(like)
    for name in sorted(expected.keys() | arrays.keys() - {"header"}):
        array, wanted = arrays.get(name), expected.get(name)
        if (
            array is None
            or wanted is None
            or (array.shape, array.dtype) != (wanted.shape, wanted.dtype)
        ):
            raise InputError(f"'{name}' does not fit the checkpoint's own model; train it again")
        if not np.isfinite(array).all():
            raise InputError(f"'{name}' is not finite; train the model again")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in expected])


def save_model(workdir: PathLike, config: ModelConfig, params: Any, **notes: Any) -> None:
    header = {"model": config.name, "preset": config.preset, "config": dataclasses.asdict(config)}
    text = json.dumps({"format": FORMAT} | header | notes)
    with replacing(Path(workdir, MODEL_FILE)) as partial:
        np.savez(partial, allow_pickle=False, header=text, **named_arrays(params))


def packaged(objective: str = "mlu") -> Path:
    """The checkpoint that comes with the package, which serves any network."""
    check_choice("objective", objective, OBJECTIVES)
    return Path(__file__).with_name("weights") / f"{objective}-{WEIGHTS_VERSION}.npz"


def load_model(checkpoint: PathLike, objective: str | None = None) -> tuple[ModelConfig, Any]:
    """Reads the best model of a training workdir, or that file itself.

    If an objective is given, a model that was trained for the other is refused.
    """
    path = Path(checkpoint, MODEL_FILE) if Path(checkpoint).is_dir() else checkpoint
    with naming(path):
        arrays = load_arrays(path)
        header = load_header(arrays)
        try:
            config = CONFIGS[header["preset"]](**header["config"])
        except (KeyError, TypeError):
            raise InputError(
                f"its model, '{header.get('model')}', is unknown here; "
                "upgrade harp_jax, or import the code that registers it"
            ) from None
        if objective not in (None, config.objective):
            raise InputError(
                f"the model was trained for {config.objective}; "
                f"choose that objective, or train one for {objective}"
            )
        return config, load_tree(arrays, config.weight_shapes())


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
