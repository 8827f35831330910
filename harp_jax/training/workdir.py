"""The state that lets training resume, as Orbax checkpoints."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from harp_jax.checkpoint import MODEL_FILE, check_format, load_header, load_tree, named_arrays
from harp_jax.errors import InputError
from harp_jax.files import PathLike, naming
from harp_jax.npz import load_arrays
from harp_jax.options import PRESETS
from harp_jax.progress import stage
from harp_jax.training.step import TrainState

FORMAT = 2
STATE_FOLDER = "state"

_FORMAT_1_FILE = "state.npz"


class Progress(NamedTuple):
    """A batch and its random numbers follow from the seed and the step, so this is all there is."""

    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf  # The mean over the validation split.
    recent: Sequence[float] = ()  # The last such means, for early stopping.
    seconds: float = 0.0


class Workdir:
    """Holds one run. Another run is refused, since it would overwrite this one's model."""

    def __init__(self, path: PathLike, preset: str, identity: dict[str, Any]) -> None:
        self.path, self._preset = Path(path), preset
        self._identity = json.loads(json.dumps(identity))
        self._held = contextlib.ExitStack()
        self._manager: Any = None

    def open(self, fresh: TrainState) -> tuple[TrainState, Progress]:
        """Locks the folder until `close`. Returns the saved state, or else saves the fresh."""
        with naming(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                # The system lets go of this however the process ends.
                self._held.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(
                    "another job is training here; wait, or use another workdir"
                ) from None
            if (saved := self._load()) is None:
                if (self.path / MODEL_FILE).exists():
                    raise InputError("it holds a model that cannot be resumed; use another workdir")
                self._save(fresh, Progress())
                return fresh, Progress()
            header, arrays = saved
            self._check_same_run(header)
            return load_tree(arrays, fresh), Progress(**header["progress"])

    def save(self, state: TrainState, progress: Progress) -> None:
        if progress.step:  # `open` has saved step 0, whose validation can be repeated.
            with naming(self.path):
                self._save(state, progress)

    def close(self) -> None:
        self._held.close()

    @stage("Writing")
    def _save(self, state: TrainState, progress: Progress) -> None:
        """Orbax renames a checkpoint into place once it is whole, and then drops an older one."""
        import orbax.checkpoint as ocp

        header = {"format": FORMAT, "preset": self._preset, "identity": self._identity}
        items = ocp.args.Composite(
            header=ocp.args.JsonSave(header | {"progress": progress._asdict()}),
            arrays=ocp.args.StandardSave(named_arrays(state)),
        )
        with _orbax("cannot be saved", "free some space; the last one is whole"):
            self._manager.save(progress.step, args=items, force=True)

    def _load(self) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        import orbax.checkpoint as ocp

        folder, old = self.path.resolve() / STATE_FOLDER, self.path / _FORMAT_1_FILE
        folder.mkdir(exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        with _orbax(
            "cannot be read", f"remove its folder from {STATE_FOLDER}/ to use the one before"
        ):
            self._manager = ocp.CheckpointManager(folder, options=options)
            self._held.callback(self._manager.close)
            if (step := self._manager.latest_step()) is not None:
                items = ocp.args.Composite(
                    header=ocp.args.JsonRestore(), arrays=ocp.args.StandardRestore()
                )
                saved = self._manager.restore(step, args=items)
                check_format(saved.header["format"], FORMAT)
                return saved.header, {name: np.asarray(x) for name, x in saved.arrays.items()}
        if not old.exists():
            return None
        with naming(_FORMAT_1_FILE):
            return load_header(arrays := load_arrays(old)), arrays

    def _check_same_run(self, header: dict[str, Any]) -> None:
        if (preset := header.get("preset", "paper")) != self._preset:
            flag = "preset" if preset in PRESETS else "model"
            raise InputError(f"this run has --{flag}={preset}; give it, or use another workdir")
        saved = header.get("identity", {})
        if changed := [name for name, now in self._identity.items() if saved.get(name) != now]:
            raise InputError(
                f"this run began with other {', '.join(changed)}; "
                "restore the flags, or use another workdir"
            )


@contextlib.contextmanager
def _orbax(problem: str, remedy: str) -> Iterator[None]:
    """Orbax and TensorStore raise errors of many types, with pages of detail."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).partition(" [")[0][:300]
        raise InputError(f"the latest checkpoint {problem} ({cause}); {remedy}") from None
