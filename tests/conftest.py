"""Imports nothing heavy, so that the tests marked gpu also run on a bare GPU node."""

import gc
import json
import os
import socket
import sys

import pytest

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# An S3 client without keys or a region would ask the cloud's metadata address, past the guard below.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for variable in ("RECMILL_DATA_DIR", "PREFECT_API_URL", "PREFECT_HOME", "PREFECT_PROFILE", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)
# At Python's own threshold, the collector walks the libraries' objects again and again while they are imported.
gc.set_threshold(50_000)


def pytest_ignore_collect(collection_path, config):
    """With -m gpu, the other test files are not even imported: the node may lack their libraries."""
    is_test_file = collection_path.match("test_*.py")
    if config.getoption("markexpr") == "gpu" and is_test_file and b"mark.gpu" not in collection_path.read_bytes():
        return True
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that forgets its --source must not download a dataset. As a hook, this covers every fixture too."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("real_data"):
            patch.setattr(socket, "getaddrinfo", guarded)
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def no_flushing():
    """Only a power cut could show whether a file was flushed, and the tests would wait for tens of thousands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.tiny_bert import save_tiny_bert

    return save_tiny_bert(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def demo_settings(tiny_bert):
    """The demo recipe, with an encoder that needs no download."""
    return {"bert.model": str(tiny_bert), "bert.precision": "float32", "word2vec.epochs": 2}


@pytest.fixture(scope="session")
def demo(tmp_path_factory, demo_settings):
    import recmill

    return recmill.prepare("demo", settings=demo_settings, data_dir=tmp_path_factory.mktemp("demo"), device="cpu")


@pytest.fixture
def host(monkeypatch, tmp_path_factory):
    from tests.file_server import serve

    # Each download would load all the public certificates, and none of them is for this server.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.mktemp("no-certificates")))
    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_server():
    from tests.postgresql import server

    with server() as url:
        yield url


@pytest.fixture
def postgresql(postgresql_server, monkeypatch):
    """The URL of an empty database, whose password is in PGPASSWORD."""
    from tests.postgresql import PASSWORD, new_database

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return new_database(postgresql_server)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    from tests.s3 import server

    with server(tmp_path, monkeypatch) as files:
        yield files


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("pipeline.sources.download.http.RETRY_SECONDS", (0, 0))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command in this process, which is quicker."""
    from flows.cli.app import main

    monkeypatch.setenv("RECMILL_DATA_DIR", str(tmp_path / "data"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["recmill", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def ok(cli):
    """What a command that must succeed prints, parsed if it is JSON."""

    def run(*arguments):
        status, out, err = cli(*arguments, *["--no-prefect"] * (arguments[0] in ("prepare", "train", "evaluate")))
        assert status == 0, err
        return json.loads(out) if "--json" in arguments else out.strip()

    return run


@pytest.fixture
def shop(tmp_path):
    """A recipe file for made-up tables of one's own, beside them."""
    from tests.made_up import shop_csv, write_folder

    recipe = "extends = 'custom'\nsource.path = '.'\ntrain.epochs = 1\n"
    return write_folder(tmp_path / "shop", {"interactions.csv": shop_csv(), "recipe.toml": recipe}) / "recipe.toml"
