"""Plates on S3 and on a web server. The tests start both servers on loopback."""

import logging
import pickle
import threading
import traceback
import zlib
from base64 import b64encode
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import platewise
from platewise import InputError
from platewise._utils.urls import redact_urls
from platewise.plates import compute_fingerprints, find_plates, inspect, open_plate, store

serving = pytest.importorskip("werkzeug.serving")


class FaultInjector:
    """A WSGI proxy that fails if `fault` returns a status or "truncate" for the path and attempt."""

    def __init__(self, application):
        self.application, self.attempts, self.injected = application, Counter(), Counter()
        self.fault = lambda path, attempt: None

    def __call__(self, environ, start_response):
        path = f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}"
        self.attempts[environ["REQUEST_METHOD"], path] += 1
        fault = self.fault(path, self.attempts[environ["REQUEST_METHOD"], path])
        self.injected[fault] += 1
        if fault is None:
            return self.application(environ, start_response)
        if fault == "truncate":
            with closing(self.application(environ, start_response)) as response:
                body = b"".join(response)
            return [body[: len(body) // 2]]
        start_response(f"{fault} Injected", [("Content-Length", "0")])
        return [b""]


@contextmanager
def serve_application(application):
    injector = FaultInjector(application)
    server = serving.make_server("127.0.0.1", 0, injector, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield injector, f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serve_http(directory, monkeypatch, ranges=True):
    from werkzeug.utils import send_from_directory
    from werkzeug.wrappers import Request

    @Request.application
    def send_file(request):
        with send_from_directory(
            directory, request.path[1:], request.environ, conditional=ranges
        ) as response:
            response.make_sequence()  # a streamed file would stay open if the client disconnected
        return response

    with serve_application(send_file) as (injector, address):
        yield injector, address


@contextmanager
def serve_s3(directory, monkeypatch):
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    with serve_application(moto.create_backend_app("s3")) as (injector, address):
        settings = {
            "AWS_ENDPOINT_URL": address, "AWS_ENDPOINT_URL_S3": address, "FSSPEC_S3_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1", "no_proxy": "127.0.0.1",
            "AWS_CONFIG_FILE": str(directory / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(directory / "none"),
        }  # fmt: skip
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        bucket, filesystem = f"plates-{address.rpartition(':')[2]}", s3fs.S3FileSystem(endpoint_url=address)
        filesystem.mkdir(bucket)
        for file in filter(lambda path: path.is_file(), (directory / "plate.zarr").rglob("*")):
            filesystem.pipe_file(f"{bucket}/{file.relative_to(directory)}", file.read_bytes())
        injector.attempts.clear()
        yield injector, f"s3://{bucket}"


SECRET = "s3cr3t"
PASSWORD_URL, TOKEN_URL = (
    "http://user:{secret}%2F@{host}{path}",
    "http://{host}{path}?token={secret}%2F+a&v=1",
)
CREDENTIALS = pytest.mark.parametrize("template", [PASSWORD_URL, TOKEN_URL], ids=["password", "token"])


@contextmanager
def serve_with_secret(directory, template):
    """Yield a function that formats URLs, and the accepted secrets. Directories have an index page."""
    from werkzeug.utils import send_from_directory
    from werkzeug.wrappers import Request, Response

    secrets = {SECRET}

    @Request.application
    def send_file(request):
        query, password = request.query_string.decode(), getattr(request.authorization, "password", None)
        if not any(password == f"{secret}/" or query == f"token={secret}%2F+a&v=1" for secret in secrets):
            return Response(status=401)
        if (path := directory / request.path[1:]).is_dir():
            links = [f'<a href="{child.name}/?{query}">' for child in path.iterdir()]
            return Response("".join(['<a href="?C=N">', *links]), content_type="text/html")
        with send_from_directory(directory, request.path[1:], request.environ) as response:
            response.make_sequence()
        return response

    with serve_application(send_file) as (injector, address):
        host = address.removeprefix("http://")

        def format_url(path, secret=SECRET, template=template):
            return template.format(host=host, path=path, secret=secret)

        yield format_url, secrets, injector


def assert_has_no_secret(text):
    assert SECRET not in text
    assert b64encode(f"user:{SECRET}".encode()).decode()[:12] not in text


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(store, "RETRY_DELAYS", (0.01, 0.01))


def simulate_spots(seed):
    rng = np.random.default_rng(seed)
    return (
        rng.integers(90, 110, (2, 32, 32)) + np.kron(rng.random((8, 8)) < 0.2, np.full((4, 4), 9000))
    ).astype("u2")


def test_run_with_transient_errors_equals_local_run(external_plate, run, tmp_path, monkeypatch):
    faults = (500, 503, "truncate")

    def fail_first_attempt(path, attempt):
        return faults[zlib.crc32(path.partition(".zarr")[2].encode()) % 3] if attempt == 1 else None

    local = None
    for server, version, options in ((serve_s3, "0.4", {}), (serve_http, "0.5", {"shards": (2, 32, 32)})):
        plate = external_plate(version)
        for seed, path in enumerate(("A/1/0", "A/1/1", "B/2/0")):
            plate.add_image(path, simulate_spots(seed), chunks=(1, 16, 32), **options)
        local = local or run(plate.path, tmp_path / "local")[1]
        with server(tmp_path, monkeypatch) as (injector, address):
            injector.fault = fail_first_attempt
            summary, remote = run(f"{address}/plate.zarr", tmp_path / version)
            assert summary.complete
            assert all(injector.injected[fault] for fault in faults)
            np.testing.assert_array_equal(remote.images("B02", 1)["ER"], simulate_spots(2)[1])
        assert local.wells()["Metadata_CellCount"].min() > 0
        assert_frame_equal(remote.wells(), local.wells(), check_exact=True)
        assert_frame_equal(remote.cells("A01"), local.cells("A01"), check_exact=True)


@pytest.mark.parametrize("server", [serve_s3, serve_http])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_read_error_is_not_treated_as_absent_file(external_plate, tmp_path, monkeypatch, server, version):
    plate = (
        external_plate(version)
        .add_image("A/1/0", simulate_spots(0))
        .add_image("A/2/0", simulate_spots(1) * np.uint16([[[1]], [[0]]]))
    )
    plate.add_labels("A/1/0", "cells", np.ones((32, 32), "u1"))
    with server(tmp_path, monkeypatch) as (injector, address):
        complete, incomplete = open_plate(f"{address}/plate.zarr").sites
        assert (complete.read().missing, incomplete.read().missing) == ((), ("ER",))
        for status in (403, 500):
            injector.fault = lambda path, attempt, status=status: (
                status if "s0" in path and "zar" not in path[-12:] else None
            )
            for read in (complete.read, lambda: complete.read_labels("cells")):
                with pytest.raises(OSError, match="Could not read"):
                    read()
            with pytest.raises(InputError, match="Could not read"):
                compute_fingerprints([complete])
        injector.fault = lambda path, attempt: 500 if "A/1/0/tables" in path else None
        assert "Could not read" in open_plate(f"{address}/plate.zarr").wells["A01"].problem
        injector.fault = lambda path, attempt: 500
        with pytest.raises(InputError, match="Could not read"):
            open_plate(f"{address}/plate.zarr")


def test_retries_a_request_once_per_delay(tmp_path, monkeypatch):
    with serve_http(tmp_path, monkeypatch) as (injector, address):
        injector.fault = lambda path, attempt: 500
        with pytest.raises(InputError, match="Could not read"):
            open_plate(f"{address}/plate.zarr")
    assert injector.attempts.total() == 1 + len(store.RETRY_DELAYS)


def test_shards_from_a_server_that_ignores_ranges(external_plate, tmp_path, monkeypatch):
    external_plate("0.5").add_image("A/1/0", simulate_spots(0), chunks=(1, 16, 16), shards=(2, 32, 32))
    with serve_http(tmp_path, monkeypatch, ranges=False) as (_, address):
        (site,) = open_plate(f"{address}/plate.zarr").sites
        frame, stack = site.read(), site.read_stack("ER")  # the stack is a range in the middle of the shard
    np.testing.assert_array_equal(stack, simulate_spots(0)[1:])
    np.testing.assert_array_equal(list(frame.images.values()), simulate_spots(0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://u:p@host:8/a.zarr/?t=1&s=2", "https://host:8/a.zarr/"),
        ("https://token@host/a", "https://host/a"),
        ("https://u:p@s@host/a@b", "https://host/a@b"),
        ("https://u:p/a?s s#@host/a", "https://host/a"),
        ("https://host:8/a@b?mail=a@b", "https://host:8/a@b"),
        ("https://host/my plate.zarr?t=1", "https://host/my plate.zarr"),
        ("https:/u:p@host/a?t=1", "https:/host/a"),
        ("url='http://[::1]:8/a?t=1', http://u:p@b/c?t=2: why?", "url='http://[::1]:8/a', http://b/c: why?"),
        ("http://host:8: write to a@b.org", "http://host:8: write to a@b.org"),
        ("/data/a@b/c?d", "/data/a@b/c?d"),
    ],
)
def test_redacts_credentials_of_urls(text, expected):
    assert redact_urls(text) == expected


@CREDENTIALS
def test_reads_directory_of_plates_with_secret(external_plate, tmp_path, template, caplog):
    for name in ("a.zarr", "b.zarr"):
        external_plate("0.5", name).add_image(
            "A/1/0", simulate_spots(0), chunks=(1, 16, 16), shards=(2, 32, 32)
        )
    caplog.set_level(logging.DEBUG, "fsspec")
    with serve_with_secret(tmp_path, template) as (format_url, secrets, _):
        assert find_plates(format_url("/")) == [format_url("/a.zarr"), format_url("/b.zarr")]
        plate = open_plate(format_url("/a.zarr/"))
        assert (plate.id, plate.location) == ("a", redact_urls(format_url("/a.zarr")))
        site = pickle.loads(pickle.dumps(plate.sites[0]))
        np.testing.assert_array_equal(site.read_stack("ER"), simulate_spots(0)[1:])
        assert_has_no_secret(f"{plate} {site} {inspect(format_url('/a.zarr'))}")
        fingerprint = site.fingerprint(["absent"])
        secrets.add("new")
        assert open_plate(format_url("/a.zarr", "new")).sites[0].fingerprint(["absent"]) == fingerprint
    assert_has_no_secret(" ".join(r.getMessage() for r in caplog.records if r.name != "werkzeug"))


@CREDENTIALS
@pytest.mark.parametrize("fault", [403, 404, 500, "truncate"])
def test_errors_have_no_secret(external_plate, tmp_path, template, fault):
    external_plate().add_image("A/1/0", simulate_spots(0))
    with serve_with_secret(tmp_path, template) as (format_url, _, injector):
        (site,) = open_plate(format_url("/plate.zarr")).sites
        injector.fault = lambda path, attempt: fault
        reads = [lambda: open_plate(format_url("/plate.zarr")), site.read, site.fingerprint]
        for read in reads[: {404: 1, "truncate": 2}.get(fault, 3)]:
            with pytest.raises((InputError, OSError)) as caught:
                read()
            error = caught.value
            assert_has_no_secret("".join(traceback.format_exception(error)))
            while error := error.__context__:
                assert_has_no_secret(repr(error))


def test_secret_is_not_sent_to_another_origin(external_plate, tmp_path, monkeypatch):
    from werkzeug.utils import redirect
    from werkzeug.wrappers import Request, Response

    requests = []

    @Request.application
    def record_request(request):
        requests.append((request.query_string, request.authorization))
        return Response(status=404)

    with (
        serve_application(record_request) as (_, target),
        serve_application(redirect(target)) as (_, address),
    ):
        assert not platewise.plates.is_plate(f"{address.replace('//', f'//user:{SECRET}@')}/a?token={SECRET}")
    assert set(requests) == {(b"", None)}


def test_run_stores_no_secret_and_resumes_with_a_new_one(external_plate, cli, tmp_path):
    def run_command(*arguments):
        result = cli(*arguments)
        assert_has_no_secret(result.stdout + result.stderr)

    plate, out = external_plate(name="plates/a.zarr"), tmp_path / "out"
    for seed in (1, 2):
        plate.add_image(f"A/{seed}/0", simulate_spots(seed))
        plate.add_labels(f"A/{seed}/0", "cells", np.pad(np.ones((8, 8), "u1"), 12))
    settings = ["segmenter=stored-labels", "correctors=[]", "checks=[]", 'featurizers=["intensity"]']
    options = ["--out", str(out), "--workers", "2", *(f"--set={setting}" for setting in settings)]
    with serve_with_secret(tmp_path / "plates", TOKEN_URL) as (format_url, secrets, _):
        run_command("run", format_url("/"), *options)
        (results,) = platewise.find_results(out)
        commit_times = {path: path.stat().st_mtime_ns for path in results.folder.rglob("A0[12].*")}
        secrets.symmetric_difference_update({SECRET, f"{SECRET}2"})
        run_command("run", format_url("/a.zarr", f"{SECRET}2", PASSWORD_URL), *options)
        assert commit_times == {path: path.stat().st_mtime_ns for path in commit_times} != {}
        with pytest.raises(InputError, match="valid password or token"):
            results.images("A01", 1)
        results.plate = open_plate(format_url("/a.zarr", f"{SECRET}2"))
        np.testing.assert_array_equal(results.images("A01", 1)["ER"], simulate_spots(1)[1])
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert_has_no_secret(f"{path} {path.read_text('latin-1')}")


def test_finds_plates_in_bucket_and_detects_changed_chunk(external_plate, tmp_path, monkeypatch):
    external_plate().add_image("A/1/0", simulate_spots(0))
    with serve_s3(tmp_path, monkeypatch) as (injector, address):
        import s3fs

        assert find_plates(address) == [f"{address}/plate.zarr"]
        (site,) = open_plate(f"{address}/plate.zarr").sites
        injector.attempts.clear()
        before = site.fingerprint()
        assert injector.attempts.total() == 1
        assert site.fingerprint() == before
        s3fs.S3FileSystem().pipe_file(f"{address}/plate.zarr/A/1/0/s0/0/0/0", b"other")
        assert site.fingerprint() != before


@CREDENTIALS
def test_failed_sites_and_plates_store_no_secret(external_plate, run, tmp_path, template, caplog):
    external_plate().add_image("A/1/0", simulate_spots(1)).add_image("A/2/0", simulate_spots(2))
    out = tmp_path / "out"
    with serve_with_secret(tmp_path, template) as (format_url, _, injector):
        (tmp_path / "plate.zarr/A/2/0/s0/0/0/0").write_bytes(b"corrupt")
        summary, _ = run(format_url("/plate.zarr"), out)
        assert not summary.complete
        injector.fault = lambda path, attempt: 403
        with pytest.raises(InputError, match="HTTP status 403") as caught:
            run(format_url("/plate.zarr"), out)
    messages = [record.getMessage() for record in caplog.records if record.name != "werkzeug"]
    assert_has_no_secret(f"{summary} {caught.value} {messages} {platewise.status(out)}")
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert_has_no_secret(f"{path} {path.read_text('latin-1')}")
