"""Starting a local or SLURM dask cluster, or connecting to a running one."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ByteSize, FilePath, PositiveFloat, PositiveInt

from ..errors import SettingError, require_extra
from ..settings import Settings
from .credentials import build_security, create_pem_file, generate_pem

if TYPE_CHECKING:
    from distributed import Client, SpecCluster

log = logging.getLogger(__name__)

WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "POLARS_MAX_THREADS": "1",
    # Otherwise glibc unmaps each freed image, and the next image causes page faults again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_ARENA_MAX": "2",
}

DASK_SETTINGS: dict[str, Any] = {
    "distributed.scheduler.allowed-failures": 0,  # the pool retries, one task at a time
    "distributed.scheduler.worker-ttl": None,  # a kernel may hold the GIL; the watchdog handles hangs
    "distributed.scheduler.http.routes": [],
    # After 15 s dask would close the nanny of a worker that died, if that worker had died again meanwhile.
    "distributed.deploy.lost-worker-timeout": "365 days",
    "distributed.scheduler.active-memory-manager.start": False,
    # Images are memory that dask cannot free, so a worker that paused would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.low-level-log-length": 0,
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
}

# dask always starts an HTTP server, which has no authentication. With DASK_SETTINGS it has no routes.
_HTTP_ADDRESS = "127.0.0.1:0"
_TLS_PRELOAD = f"{__package__}.tls_sockets"
_SLURM_DEFAULTS = {"shared_temp_directory": "~", "job_script_prologue": (), "worker_extra_args": ()}
"""The arguments that platewise reads or extends, with their values if dask's configuration has none."""


class ClusterSettings(Settings):
    """The ``[cluster]`` table of a recipe. Its settings do not affect results."""

    workers: PositiveInt | None = None
    """The number of workers. By default one for each usable core, or for each GPU if a step uses one."""
    scheduler: str | None = None
    """The address of a running dask scheduler, whose workers can access the same paths."""
    tls_ca_file: FilePath | None = None
    """The PEM file of the authority that signed the certificate of a ``tls://`` scheduler."""
    tls_cert: FilePath | None = None
    """The PEM file of the certificate with which the run authenticates to that scheduler."""
    tls_key: FilePath | None = None
    """The PEM file of the certificate's private key, unless `tls_cert` contains it."""
    slurm: dict[str, Any] | None = None
    """Arguments of ``dask_jobqueue.SLURMCluster``, to submit the workers as SLURM jobs."""
    memory: ByteSize | None = None
    """The memory limit of one local worker, such as "4GB". By default an equal share of the total."""
    timeout: PositiveFloat = 600
    """The timeout for one frame, in seconds."""
    wait: PositiveFloat = 3600
    """How long the run waits while no worker is connected, in seconds."""


@contextmanager
def connect_cluster(settings: ClusterSettings, *, uses_gpu: bool, max_task_count: int) -> Iterator[Client]:
    """Yield a client of the cluster that `settings` describes, and stop the workers that it started."""
    import dask.config
    from distributed import Client

    from .tls_sockets import isolate_tls_errors

    with ExitStack() as stack:
        stack.enter_context(isolate_tls_errors())
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        if settings.scheduler:
            client = _connect_scheduler(settings)
        else:
            stack.enter_context(_restore_environment())
            stack.enter_context(_prevent_main_reimport())
            gpus = list_visible_gpus() if uses_gpu else []
            cluster = (
                _start_slurm_cluster(settings, stack)
                if settings.slurm is not None
                else _start_local_cluster(settings, gpus, max_task_count)
            )
            client = Client(stack.enter_context(cluster), set_as_default=False)
        yield stack.enter_context(client)


def _connect_scheduler(settings: ClusterSettings) -> Client:
    from distributed import Client

    paths = {
        "tls_ca_file": settings.tls_ca_file,
        "tls_client_cert": settings.tls_cert,
        "tls_client_key": settings.tls_key,
    }
    # With None, dask reads the credentials from its own configuration.
    security = {name: str(path) for name, path in paths.items() if path} or None
    try:
        return Client(
            settings.scheduler, security=security, set_as_default=False, timeout=min(settings.wait, 15)
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SettingError(
            f"No dask scheduler answers at {settings.scheduler} ({error}). Start one with `dask scheduler`, "
            "or omit --scheduler to run on this machine. A scheduler with TLS needs a tls:// address, and "
            "credentials that it accepts in cluster.tls_ca_file, cluster.tls_cert and cluster.tls_key."
        ) from None


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Undo changes to ``os.environ``, where dask's nannies write their workers' variables."""
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original:
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def _prevent_main_reimport() -> Iterator[None]:
    """Keep spawned workers from running the caller's script: multiprocessing skips a spec named __main__."""
    main = sys.modules["__main__"]
    original = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


def list_visible_gpus() -> list[str]:
    """Return the CUDA devices that this process may use, as ``CUDA_VISIBLE_DEVICES`` names them."""
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    completed = subprocess.run(query, capture_output=True, text=True, check=False)
    if completed.returncode != 0:
        return []
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(completed.stdout.split()))
    return [device for device in allowed.split(",") if device not in ("", "-1")]


def _start_local_cluster(settings: ClusterSettings, gpus: list[str], max_task_count: int) -> SpecCluster:
    from dask.system import CPU_COUNT  # counts the affinity mask and cgroup quotas
    from distributed import Nanny, Scheduler, SpecCluster
    from distributed.system import MEMORY_LIMIT

    worker_count = min(settings.workers or len(gpus) or CPU_COUNT, max(max_task_count, 1))
    log.info(
        "Starting %d worker%s%s",
        worker_count,
        "s" * (worker_count > 1),
        f" on {len(gpus)} GPU(s)" if gpus else "",
    )
    security = build_security(generate_pem())
    server_options = {
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": _HTTP_ADDRESS,
    }
    options = {
        **server_options,
        "nthreads": 1,
        "preload": [f"{__package__}.worker_setup", _TLS_PRELOAD],
        "memory_limit": int(settings.memory or MEMORY_LIMIT // worker_count),
        "silence_logs": logging.CRITICAL,
    }
    devices = [{"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {} for i in range(worker_count)]
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": {**server_options, "port": 0}},
        workers={i: {"cls": Nanny, "options": {**options, "env": env}} for i, env in enumerate(devices)},
        security=security,
        silence_logs=logging.CRITICAL,
    )


def _start_slurm_cluster(settings: ClusterSettings, stack: ExitStack) -> SpecCluster:
    """Submit the jobs. Their key file is deleted when `stack` closes."""
    require_extra("dask_jobqueue", "slurm", "cluster.slurm")
    import dask.config
    from dask_jobqueue import SLURMCluster

    configured = {
        name: dask.config.get(f"jobqueue.slurm.{name}", None) or default
        for name, default in _SLURM_DEFAULTS.items()
    }
    options: dict[str, Any] = {"cores": 1, "memory": "2GB", **configured, **(settings.slurm or {})}
    key_directory = Path(os.path.expandvars(str(options["shared_temp_directory"]))).expanduser()
    try:
        security = build_security(stack.enter_context(create_pem_file(key_directory)))
    except OSError as error:
        raise SettingError(
            f"Cannot write the key of the SLURM workers to {key_directory}: {error.strerror}. Set "
            "cluster.slurm.shared_temp_directory to a directory that every node can read."
        ) from None
    worker_settings = {key: value for key, value in DASK_SETTINGS.items() if ".worker." in key}
    exports = {
        **WORKER_ENVIRONMENT,
        **{
            "DASK_" + key.upper().replace(".", "__").replace("-", "_"): v
            for key, v in worker_settings.items()
        },
    }
    try:
        options["processes"] = options["cores"] = int(options["cores"])
        options["job_script_prologue"] = [
            *(f"export {name}={value}" for name, value in exports.items()),
            *options["job_script_prologue"],
        ]
        options["worker_extra_args"] = [
            *options["worker_extra_args"],
            *("--no-dashboard", "--dashboard-address", _HTTP_ADDRESS),
            *("--preload", _TLS_PRELOAD, "--preload-nanny", _TLS_PRELOAD),
        ]
        tls_options = {"protocol": "tls", "security": security}
        options["scheduler_options"] = {
            "dashboard_address": _HTTP_ADDRESS,
            **options.get("scheduler_options", {}),
            **tls_options,
            "dashboard": False,
        }
        options |= tls_options
        return SLURMCluster(n_workers=settings.workers or 1, silence_logs=logging.CRITICAL, **options)
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise SettingError(f"SLURM workers could not be started: {error} Check [cluster.slurm].") from None
