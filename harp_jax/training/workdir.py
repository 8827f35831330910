"""The state that lets training resume."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harp_jax.checkpoint import MODEL_FILE, load_header, load_tree, save_tree
from harp_jax.errors import InputError
from harp_jax.files import PathLike, load_arrays, naming
from harp_jax.options import PRESETS
from harp_jax.training.step import TrainState

STATE_FILE = "state.npz"


class Progress(NamedTuple):
    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf  # The mean over the validation split.
    recent: Sequence[float] = ()  # The last such means, for early stopping.


class Workdir:
    """Holds one run. Another run is refused, since it would overwrite this one's model."""

    def __init__(self, path: PathLike, preset: str, identity: dict[str, Any]) -> None:
        self._folder, self._preset = Path(path), preset
        self._identity = json.loads(json.dumps(identity))

    def open(self, fresh: TrainState) -> tuple[TrainState, Progress]:
        """Returns the saved state, or claims the folder for a fresh one."""
        path = self._folder / STATE_FILE
        if not path.exists():
            with naming(self._folder):
                if (self._folder / MODEL_FILE).exists():
                    raise InputError("it holds a model that cannot be resumed; use another workdir")
                self._folder.mkdir(parents=True, exist_ok=True)
            self.save(fresh, Progress())
        with naming(path):
            arrays = load_arrays(path)
            header = load_header(arrays)
            if (preset := header.get("preset", "paper")) != self._preset:
                flag = "preset" if preset in PRESETS else "model"
                raise InputError(f"this run has --{flag}={preset}; give it, or use another workdir")
            saved = header.get("identity", {})
            if changed := [name for name, now in self._identity.items() if saved.get(name) != now]:
                raise InputError(
                    f"this run began with other {', '.join(changed)}; "
                    "restore the flags, or use another workdir"
                )
            return load_tree(arrays, fresh), Progress(**header["progress"])

    def save(self, state: TrainState, progress: Progress) -> None:
        header = {
            "preset": self._preset,
            "identity": self._identity,
            "progress": progress._asdict(),
        }
        save_tree(self._folder / STATE_FILE, header, state)
