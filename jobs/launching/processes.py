"""One process for each device: started by torchrun or SLURM, or else here."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from lightning_fabric.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.plugins.environments.lightning import find_free_network_port
from pytorch_lightning import Trainer
from torch import distributed

from mishear.core.errors import InputError
from mishear.jobs.launching.lightning_internals import leave_process_group_alone
from mishear.jobs.launching.trainer import TrainerConfig

_INTERACTIVE_STEP = "4294967290"
_PATIENCE_SECONDS = 20

log = logging.getLogger(__name__)


@contextmanager
def launched(config: TrainerConfig, job: Callable[[], object] | None) -> Iterator[tuple[Trainer, TrainerConfig]]:
    """Yield this process's Trainer, connected to the others, and its real options. Further processes run `job`."""
    with ExitStack() as stack:
        cluster, config = _outside_launcher(config) if job else (None, config)
        if job and cluster is None and (count := config.unchecked().num_devices) > 1:
            stack.enter_context(_own_processes(job, count))
            cluster = TorchElasticEnvironment()
        trainer = config.build(cluster)
        if cluster is not None:
            stack.enter_context(_connected(trainer))
        yield trainer, config


def is_first_process() -> bool:
    """Say whether this is the process that reports."""
    cluster, _ = _outside_launcher(TrainerConfig())
    return cluster is None or cluster.global_rank() == 0


def _outside_launcher(config: TrainerConfig) -> tuple[ClusterEnvironment | None, TrainerConfig]:
    """Its numbers of devices and nodes replace those in `config`."""
    cluster: ClusterEnvironment
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in os.environ:
        cluster, per_node = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
    elif _is_one_of_sruns_tasks():
        if "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise InputError("SLURM must start one task for each device; use --ntasks-per-node in place of --ntasks")
        cluster, per_node = SLURMEnvironment(auto_requeue=False), int(os.environ["SLURM_NTASKS_PER_NODE"])
    elif config.num_nodes != 1:
        raise InputError("several nodes are started by torchrun or srun; to run here, set trainer.num_nodes to 1")
    else:
        return None, config
    devices = config.devices if isinstance(config.devices, list) and len(config.devices) == per_node else per_node
    return cluster, replace(config, devices=devices, num_nodes=cluster.world_size() // per_node)


def _is_one_of_sruns_tasks() -> bool:
    """A batch script and an interactive shell see their job's number of tasks too, but only srun starts them."""
    step = os.environ.get("SLURM_STEP_ID")
    is_shell = step == _INTERACTIVE_STEP or (step is None and os.environ.get("ENVIRONMENT") == "BATCH")
    is_task = "SLURM_PROCID" in os.environ and SLURMEnvironment.detect() and not is_shell
    return is_task and int(os.environ["SLURM_NTASKS"]) > 1


@contextmanager
def _own_processes(job: Callable[[], object], count: int) -> Iterator[None]:
    """As torchrun would, with this process as the first. Lightning's launcher starts them only after the loading."""
    before, is_over, message = os.environ.copy(), threading.Event(), _pickled(job)
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), GROUP_RANK="0", RANK="0", LOCAL_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_network_port()))
    try:
        with ExitStack() as processes:  # it closes the input of each, and waits for it
            for rank in map(str, range(1, count)):
                other = subprocess.Popen(
                    [sys.executable, "-P", "-m", "mishear.core.worker"],
                    env={"TORCH_CPP_LOG_LEVEL": "ERROR", **os.environ, "RANK": rank, "LOCAL_RANK": rank},
                    stdin=subprocess.PIPE,
                    start_new_session=True,  # Ctrl-C reaches the first process, which stops the others in step
                )
                threading.Thread(
                    target=_watch, args=(processes.enter_context(other), rank, is_over), daemon=True
                ).start()
                assert other.stdin is not None
                other.stdin.write(message)
                other.stdin.flush()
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


def _pickled(job: Callable[[], object]) -> bytes:
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        if b"__main__" not in (message := pickle.dumps(job)):
            return message
    raise InputError("other processes cannot import this script's own model or data; start the script with torchrun")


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
        leave_process_group_alone()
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
