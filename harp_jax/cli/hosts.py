"""The flags that join one process to those of other hosts."""

import re

from absl import flags

from harp_jax.errors import InputError
from harp_jax.progress import end_display, stage

_BY_HAND = ("coordinator", "num_processes", "process_id")
_PATIENCE = 30  # Seconds that a process which has failed alone waits for the others to end.


def define_host_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "distributed",
        False,
        "Train with the other processes of this Slurm job, MPI job or TPU pod.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "coordinator",
        None,
        "Elsewhere, HOST:PORT of process 0, which listens on that address alone.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "num_processes", None, "With --coordinator: how many.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_integer(
        "process_id", None, "With --coordinator: which, from 0.", lower_bound=0, flag_values=values
    )


def join_hosts(values: flags.FlagValues) -> bool:
    """Waits for the other processes, if there are any. Returns whether this one is the first."""
    import jax

    address, count, index = given = [getattr(values, name) for name in _BY_HAND]
    if given == [None] * 3 and not values.distributed:
        return True
    if given != [None] * 3:
        if None in given or index >= count:
            raise InputError("give --coordinator, --num_processes and a --process_id below that")
        if not re.fullmatch(r".+:\d{1,5}", address):
            raise InputError(f"--coordinator is '{address}'; give HOST:PORT")
    # That service would keep `kill` and a scheduler's SIGTERM from ending the job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        with stage("Waiting for the other processes"):
            jax.distributed.initialize(
                address,
                count,
                index,
                cluster_detection_method=address and "deactivate",
                coordinator_bind_address=address,
                shutdown_timeout_seconds=_PATIENCE,
            )
    except ValueError:
        raise InputError(
            "this is no Slurm job, MPI job or TPU pod; "
            "give --coordinator, --num_processes and --process_id in place of --distributed"
        ) from None
    if jax.process_index():
        end_display()
    return not jax.process_index()
