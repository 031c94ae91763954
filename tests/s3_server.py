"""A real S3 server on loopback: SeaweedFS, which tests/install-s3 installs. Import the fixture `s3` to use it."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest
from pyarrow import fs

HOST = "127.0.0.1"
BUCKET = "warptrace"
KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"
START_SECONDS = 120
# Each listens on two ports.
PARTS = ["s3", "master", "volume", "filer"]


class S3Server:
    """A running server with one bucket."""

    def __init__(self, port: int) -> None:
        # With these, no client looks for credentials or a server anywhere else.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }

    def new_url(self) -> str:
        """A location that nothing has used."""
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def files(self) -> fs.S3FileSystem:
        """A second client. Its paths are URLs without `s3://`."""
        endpoint = self.environment["AWS_ENDPOINT_URL"]
        return fs.S3FileSystem(
            access_key=KEY, secret_key=SECRET, region=REGION, endpoint_override=endpoint, allow_bucket_creation=True
        )


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def command(folder: Path, ports: list[int]) -> list[str]:
    weed = shutil.which("weed")
    if not weed:
        raise RuntimeError("weed is not on PATH. Activate .venv, and run tests/install-s3.")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in PARTS for kind in ["", ".grpc"]]
    options = {
        **dict(zip(names, ports, strict=True)),
        "ip": HOST,
        "ip.bind": HOST,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    return [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())]


def wait_until_writable(server: S3Server, port: int, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, port)).close()
            files = server.files()
            files.create_dir(BUCKET)
            with files.open_output_stream(f"{BUCKET}/ready") as ready:
                ready.write(bytes(1 << 16))
            return
        time.sleep(0.1)
    raise RuntimeError(f"the S3 server did not start:\n{log.read_text()[-4000:]}")


@contextlib.contextmanager
def running() -> Iterator[S3Server]:
    """Starts a server. Meanwhile, its settings are the only AWS_ variables of this process and its children."""
    ports = free_ports(2 * len(PARTS))
    server = S3Server(ports[0])
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        tempfile.TemporaryDirectory(prefix="warptrace-s3-") as scratch,
        mock.patch.dict(os.environ, others | server.environment, clear=True),
        (log := Path(scratch) / "log").open("w") as output,
        subprocess.Popen(command(Path(scratch), ports), cwd=scratch, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until_writable(server, ports[0], process, log)
            yield server
        finally:
            process.kill()
            # The server has no option to put these elsewhere.
            for part, port in zip(PARTS, ports[1::2], strict=True):
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def s3() -> Iterator[S3Server]:
    with running() as server:
        yield server
