import json
import os
import socket
import ssl
import stat
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest
from distributed import Security, rpc

from platewise import PlatewiseError, SettingError
from platewise.execution.cluster import ClusterSettings, connect_cluster
from platewise.execution.credentials import build_security, create_pem_file, generate_pem
from platewise.execution.tls_sockets import isolate_tls_errors

WELLS = [f"B{column:02}" for column in range(1, 13)]


@pytest.fixture
def tls_arguments():
    return ()


@pytest.fixture
def cluster(workspace, tls_arguments):
    """A real `dask scheduler` on loopback, and a function that adds a `dask worker` to it."""
    contact = workspace.directory / "scheduler.json"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *tls_arguments)
    started = [
        workspace.start_process(
            "scheduler", *loopback, "--port", 0, "--scheduler-file", contact, module="dask"
        )
    ]
    workspace.wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]

    def add_worker(**options):
        arguments = ("worker", address, *loopback, "--nthreads", 1, "--no-nanny")
        started.append(workspace.start_process(*arguments, module="dask", **options))
        return started[-1]

    yield address, add_worker
    for process in started:
        process.kill()
        process.wait()


def install_program(directory, name, script):
    (directory / "bin").mkdir(exist_ok=True)
    (directory / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
    (directory / "bin" / name).chmod(0o755)
    return f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}"


def test_cluster_that_loses_a_worker_gives_the_local_result(workspace, cluster):
    address, add_worker = cluster
    victim, _ = add_worker(), add_worker()
    plate = workspace.write_plate(wells=WELLS)
    workspace.run_plates(plate, out=workspace.directory / "local", settings={"mean.pause": 0.1}, workers=2)
    workspace.pop_measured_frames()
    process = workspace.start_process(
        *workspace.build_arguments(plate, "--scheduler", address, "--set", "mean.pause=0.1")
    )
    workspace.wait_until(lambda: workspace.log.read_text().count(f"{victim.pid} ") >= 2)
    victim.kill()
    assert process.poll() is None
    assert process.wait(120) == 0
    workspace.assert_same_results(workspace.out, workspace.directory / "local")


def test_worker_with_other_plugin_version_is_rejected(workspace, cluster, install_plugin):
    address, add_worker = cluster
    install_plugin("test_steps", workspace.plugin, version="0.9", folder=workspace.directory / "older")
    add_worker(env={**os.environ, "PYTHONPATH": str(workspace.directory / "older")})
    with pytest.raises(PlatewiseError, match=r"has test_steps 0\.9, but this run has 1\.0"):
        workspace.run_plates(workspace.write_plate(), scheduler=address)
    assert not workspace.pop_measured_frames()


def test_cluster_without_workers_times_out(workspace, cluster):
    with pytest.raises(PlatewiseError, match="no worker for 3 s"):
        workspace.run_plates(workspace.write_plate(), scheduler=cluster[0], settings={"cluster.wait": 3})


def test_invalid_scheduler_address_is_rejected(workspace):
    with pytest.raises(PlatewiseError, match="No dask scheduler answers"):
        workspace.run_plates(workspace.write_plate(), scheduler="nonsense://127.0.0.1")


@pytest.fixture
def slurm_options(workspace, monkeypatch):
    """`[cluster.slurm]` for a mock sbatch, which copies its script to job.sh and runs it on loopback."""
    pytest.importorskip("dask_jobqueue")
    job, pid = workspace.directory / "job.sh", workspace.directory / "job.pid"
    submit = f'cp "$1" {job}; setsid bash {job} &>/dev/null & echo $! >{pid}; echo "Submitted batch job 7"'
    install_program(workspace.directory, "scancel", f'test -s {pid} && kill -- "-$(cat {pid})"')
    monkeypatch.setenv("PATH", install_program(workspace.directory, "sbatch", submit))
    monkeypatch.setenv("HOME", str(workspace.directory))
    return {
        "queue": "night",
        "python": sys.executable,
        "scheduler_options": {"host": "127.0.0.1"},
        "worker_extra_args": ["--host", "127.0.0.1"],
    }


def test_slurm_workers(workspace, slurm_options):
    assert workspace.run_plates(
        workspace.write_plate(), settings={"cluster.slurm": slurm_options, "cluster.wait": 60}
    ).complete
    script = (workspace.directory / "job.sh").read_text()
    assert "#SBATCH -p night" in script
    assert "--nthreads 1" in script
    assert "export POLARS_MAX_THREADS=1" in script


def fetch_http(address, path):
    with closing(HTTPConnection(*address, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def assert_requires_credentials(client):
    """Check every port of the scheduler, the nanny and the worker of the cluster that `client` started."""
    client.wait_for_workers(1, timeout=120)
    scheduler = client.cluster.scheduler
    (worker,) = scheduler.workers.values()

    # This client trusts the cluster, so only the server can reject the connection.
    pem, authority = generate_pem(), client.security.tls_ca_file
    other_key = Security(tls_ca_file=authority, tls_client_cert=pem, tls_client_key=pem)

    async def request_identity(address, security):
        async with rpc(address, connection_args=security.get_connection_args("client"), timeout=1) as server:
            return await server.identity()

    for address in (scheduler.address, worker.nanny, worker.address):
        assert address.startswith("tls://127.0.0.1:")
        for scheme, security in (("tcp", Security()), ("tls", other_key)):
            with pytest.raises(OSError):
                client.sync(request_identity, address.replace("tls", scheme), security)
    assert client.submit(abs, -1).result() == 1
    for nanny in (False, True):
        socket_modules = client.run(lambda: ssl.SSLContext.sslsocket_class.__module__, nanny=nanny)
        assert list(socket_modules.values()) == [isolate_tls_errors.__module__]

    (worker_http_address,) = client.run(
        lambda dask_worker: (dask_worker.http_server.address, dask_worker.http_server.port)
    ).values()
    for address in ((scheduler.http_server.address, scheduler.http_server.port), worker_http_address):
        assert address[0] == "127.0.0.1"
        assert json.loads(fetch_http(address, "/sitemap.json")[1])["paths"] == ["/sitemap.json"]
        assert fetch_http(address, "/health")[0] == 404


def test_local_cluster_requires_credentials():
    with connect_cluster(ClusterSettings(workers=1), uses_gpu=False, max_task_count=1) as client:
        assert_requires_credentials(client)


def test_slurm_cluster_requires_credentials_from_a_private_temporary_file(workspace, slurm_options, caplog):
    caplog.set_level("DEBUG")
    settings = ClusterSettings(slurm=slurm_options | {"protocol": "tcp://"})
    with connect_cluster(settings, uses_gpu=False, max_task_count=1) as client:
        assert_requires_credentials(client)
        (key_path,) = workspace.directory.glob(".platewise-*.pem")
        assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
        key_line = key_path.read_text().splitlines()[2]
    assert not key_path.exists()
    assert key_line not in (workspace.directory / "job.sh").read_text() + caplog.text


def test_missing_slurm_key_directory_is_reported(workspace, slurm_options):
    slurm = slurm_options | {"shared_temp_directory": "~/absent"}
    with pytest.raises(PlatewiseError, match=r"absent: No such file.*cluster\.slurm\.shared_temp_directory"):
        workspace.run_plates(workspace.write_plate(), settings={"cluster.slurm": slurm})


def connect_tls_pair(security):
    """Return the server and the client of a non-blocking TLS connection."""
    contexts = (security.get_listen_args("scheduler"), security.get_connection_args("client"))
    pair = [
        arguments["ssl_context"].wrap_socket(end, server_side=is_server, do_handshake_on_connect=False)
        for arguments, end, is_server in zip(contexts, socket.socketpair(), (True, False), strict=True)
    ]
    for end in 3 * pair:
        end.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return pair


def test_disconnected_tls_peer_does_not_break_another_connection():
    security = build_security(generate_pem())
    with isolate_tls_errors():
        (server, client), (other_server, other_client) = (connect_tls_pair(security) for _ in range(2))
    with other_server, other_client:
        client.close()
        with server, pytest.raises(OSError):
            server.send(b"data")
        with pytest.raises(ssl.SSLWantReadError):
            other_server.recv(1)
    assert ssl.SSLContext.sslsocket_class is ssl.SSLSocket


class TestTlsScheduler:
    @pytest.fixture
    def pem_path(self, tmp_path):
        with create_pem_file(tmp_path) as path:
            yield path

    @pytest.fixture
    def tls_arguments(self, pem_path):
        return "--tls-ca-file", pem_path, "--tls-cert", pem_path

    def test_run_needs_accepted_credentials(self, workspace, cluster, pem_path):
        address, add_worker = cluster
        add_worker()
        plate, trust = workspace.write_plate(), {"cluster.tls_ca_file": pem_path}
        with create_pem_file(workspace.directory) as other_path:
            for scheduler, settings in (
                (address, {}),
                (address, trust | {"cluster.tls_cert": other_path}),
                (address.replace("tls", "tcp"), trust | {"cluster.tls_cert": pem_path}),
            ):
                with pytest.raises(PlatewiseError, match=r"No dask scheduler answers.*cluster\.tls_cert"):
                    workspace.run_plates(plate, scheduler=scheduler, settings=settings | {"cluster.wait": 1})
        settings = trust | {"cluster.tls_cert": pem_path, "cluster.tls_key": pem_path}
        assert workspace.run_plates(plate, scheduler=address, settings=settings).complete

    def test_missing_file_is_named(self, workspace):
        with pytest.raises(SettingError, match=r"cluster\.tls_key = 'absent\.pem'"):
            workspace.run_plates(workspace.write_plate(), settings={"cluster.tls_key": "absent.pem"})


def test_gpu_step_starts_one_worker_per_gpu(workspace, monkeypatch):
    monkeypatch.setenv(
        "PATH", install_program(workspace.directory, "nvidia-smi", "echo GPU-a; echo GPU-b; echo GPU-c")
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    workspace.run_plates(workspace.write_plate(wells=WELLS), workers=None, settings={"mean.pause": 0.05})
    assert sorted(gpu for _, gpu in set(map(tuple, workspace.pop_measured_frames()))) == [
        "GPU-a",
        "GPU-b",
        "GPU-c",
    ]
