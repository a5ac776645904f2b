"""A real S3 server, MinIO, on loopback."""

import os
import subprocess
import time
import urllib.request
import uuid
from dataclasses import dataclass
from urllib.parse import quote

import pytest
from pyarrow import fs

from tests.programs import Unavailable, install
from tests.servers import HOST, START_SECONDS, _free_port

KEY, SECRET = "tester", "not/a+real-secret"


@dataclass(frozen=True)
class Bucket:
    name: str
    port: int
    files: fs.FileSystem  # within the bucket

    def url(self, path, secret=SECRET):
        options = f"region=us-east-1&scheme=http&endpoint_override={HOST}:{self.port}"
        return f"s3://{KEY}:{quote(secret, safe='/')}@{self.name}/{path}?{options}"

    def put(self, path, content):
        with self.files.open_output_stream(path, compression=None) as file:
            file.write(content)

    def upload(self, folder, prefix):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())

    def listing(self, prefix):
        """Sizes and times, by path."""
        found = self.files.get_file_info(fs.FileSelector(prefix, allow_not_found=True, recursive=True))
        return {info.path.removeprefix(f"{prefix}/"): (info.size, info.mtime_ns) for info in found if info.is_file}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Its port."""
    try:
        program = install("minio", ["minio-server"]) / "bin" / "minio"
    except Unavailable as reason:
        pytest.skip(str(reason))
    home, port = tmp_path_factory.mktemp("minio"), _free_port()
    quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off")
    env = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        **quiet,
    }
    command = [program, "server", "--quiet", "--address", f"{HOST}:{port}", home / "data"]
    with pytest.MonkeyPatch.context() as patch, subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _is_ready(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(f"http://{HOST}:{port}/minio/health/cluster").status == 200
    except OSError:
        return False


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex}"
    client = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"{HOST}:{s3}",
        scheme="http",
        allow_bucket_creation=True,
    )
    client.create_dir(name)
    return Bucket(name, s3, fs.SubTreeFileSystem(name, client))
