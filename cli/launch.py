"""One process for each device: started by torchrun or SLURM, or else here."""

import atexit
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from jsonargparse import Namespace
from lightning_fabric.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from lightning_fabric.utilities.distributed import _destroy_dist_connection
from pytorch_lightning import Trainer
from torch import distributed

from mishear.cli.trainer import build_trainer, device_count
from mishear.core.errors import InputError

_STARTED_HERE = "MISHEAR_ENDS_WITH_STDIN"
_INTERACTIVE_STEP = "4294967290"
_PATIENCE_SECONDS = 20

log = logging.getLogger(__name__)


@contextmanager
def launched(command_line: Sequence[str], settings: Namespace) -> Iterator[Trainer]:
    """This process's Trainer, connected to the others. Only the first process reports."""
    if os.environ.get(_STARTED_HERE):
        threading.Thread(target=_end_with_stdin, daemon=True).start()
    with ExitStack() as stack:
        if (cluster := _outside_launcher(settings)) is None and (count := device_count(settings)) > 1:
            stack.enter_context(_own_processes(command_line, count))
            cluster = TorchElasticEnvironment()
        trainer = build_trainer(settings, cluster)
        if cluster is not None:
            stack.enter_context(_connected(trainer))
        yield trainer


def _outside_launcher(settings: Namespace) -> ClusterEnvironment | None:
    """Its numbers of devices and nodes replace those in `settings`."""
    cluster: ClusterEnvironment
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in os.environ:
        cluster, per_node = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
    elif _is_one_of_sruns_tasks():
        if "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise InputError("SLURM must start one task for each device; use --ntasks-per-node in place of --ntasks")
        cluster, per_node = SLURMEnvironment(auto_requeue=False), int(os.environ["SLURM_NTASKS_PER_NODE"])
    elif settings.num_nodes != 1:
        raise InputError("several nodes are started by torchrun or srun; to run here, set trainer.num_nodes to 1")
    else:
        return None
    if not (isinstance(settings.devices, list) and len(settings.devices) == per_node):
        settings.devices = per_node
    settings.num_nodes = cluster.world_size() // per_node
    return cluster


def _is_one_of_sruns_tasks() -> bool:
    """A batch script and an interactive shell see their job's number of tasks too, but only srun starts them."""
    step = os.environ.get("SLURM_STEP_ID")
    is_shell = step == _INTERACTIVE_STEP or (step is None and os.environ.get("ENVIRONMENT") == "BATCH")
    is_task = "SLURM_PROCID" in os.environ and SLURMEnvironment.detect() and not is_shell
    return is_task and int(os.environ["SLURM_NTASKS"]) > 1


@contextmanager
def _own_processes(command_line: Sequence[str], count: int) -> Iterator[None]:
    """As torchrun would, with this process as the first. Lightning's launcher starts them only after the loading."""
    before, is_over = os.environ.copy(), threading.Event()
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), GROUP_RANK="0", RANK="0", LOCAL_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_network_port()))
    try:
        with ExitStack() as processes:  # it closes the input of each, and waits for it
            for rank in map(str, range(1, count)):
                other = subprocess.Popen(
                    [sys.executable, "-P", "-m", "mishear", *command_line],
                    env=os.environ | {"RANK": rank, "LOCAL_RANK": rank, _STARTED_HERE: "1"},
                    stdin=subprocess.PIPE,
                    start_new_session=True,  # Ctrl-C reaches the first process, which stops the others in step
                )
                threading.Thread(
                    target=_watch, args=(processes.enter_context(other), rank, is_over), daemon=True
                ).start()
            yield
    finally:
        is_over.set()
        os.environ.clear()
        os.environ.update(before)


def _watch(other: subprocess.Popen[bytes], rank: str, is_over: threading.Event) -> None:
    """Before they are connected, and under NCCL, this process would wait half an hour for one that died."""
    status = other.wait()
    was_stopped = status > 128
    if status and not was_stopped and not is_over.wait(_PATIENCE_SECONDS):
        log.error("Stopped, since process %s of this run ended with status %d.", rank, status)
        os._exit(1)


def _end_with_stdin() -> None:
    """The pipe closes when the first process ends, even by `kill -9`."""
    os.read(0, 1)
    os._exit(1)


@contextmanager
def _connected(trainer: Trainer) -> Iterator[None]:
    if not trainer.is_global_zero:
        logging.getLogger("mishear").setLevel(logging.ERROR)
    notice = threading.Timer(
        _PATIENCE_SECONDS, log.info, ["Waiting for all %d processes to start.", trainer.world_size]
    )
    try:
        notice.start()
        trainer.strategy.setup_environment()
        notice.cancel()
        atexit.unregister(_destroy_dist_connection)
        yield
        distributed.destroy_process_group()
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        log.warning("Stopped, having lost another process of this run: %s", str(error).partition("\n")[0])
        raise SystemExit(1) from None
    finally:
        notice.cancel()
        # After a failure, leaving NCCL's group would wait for the others. And a process that is not the first stays
        # until it exits, so that it is not ended before it has printed why.
        if distributed.is_initialized() and distributed.get_backend() == "gloo" and trainer.is_global_zero:
            distributed.destroy_process_group()
