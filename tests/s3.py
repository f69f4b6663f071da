"""A real S3 server on loopback: SeaweedFS."""

import json
import shutil
import socket
from contextlib import contextmanager

import httpx
import pytest
from pyarrow import fs

from tests.made_up import write_folder
from tests.servers import eventually, free_ports, running


@contextmanager
def server(tmp_path, monkeypatch):
    """Yield the file system of a new server with one bucket, and point the AWS_* variables at it."""
    if not (weed := shutil.which("weed")):
        pytest.skip("needs SeaweedFS's weed on PATH: micromamba install -c conda-forge seaweedfs")
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    folder = write_folder(tmp_path / "weed", {"s3.json": json.dumps({"identities": [identity]})})
    parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    with running(
        [*command, *(f"-{part}={port}" for part, port in ports.items())], folder / "log", cwd=folder
    ) as process:
        eventually(answers)
        assert httpx.get(endpoint).status_code == 403
        files = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        files.create_dir("bucket")
        yield files
