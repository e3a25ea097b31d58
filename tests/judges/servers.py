"""nginx and MinIO on the loopback address, as `./dev test-servers` installs them."""

import contextlib
import getpass
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from judges.programs import SERVERS

_NGINX = """
daemon off;
{user}
pid {work}/pid;
events {{}}
http {{
  log_format plain '$connection $request_method $status $body_bytes_sent $request_uri';
  access_log {work}/access.log plain;
  client_body_temp_path {work}/temp; proxy_temp_path {work}/temp; fastcgi_temp_path {work}/temp;
  scgi_temp_path {work}/temp; uwsgi_temp_path {work}/temp;
  sendfile on;
  server {{ listen 127.0.0.1:{port}{listen}; root {root}; {more} }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(command: list[Any], port: int, log: Path, **environment: str) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
    try:
        deadline = time.monotonic() + 60
        while True:
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def nginx(root: Path, work: Path, more: str = "", certificate: Path | None = None) -> Iterator[str]:
    """Runs nginx, and yields its URL. `more` goes in the server block. Requests are logged to `work`/access.log."""
    work, port = work.absolute(), free_port()
    work.mkdir()
    if certificate:
        more += f" ssl_certificate {certificate.absolute()}; ssl_certificate_key {certificate.absolute()}.key;"
    user = f"user {getpass.getuser()};" if os.getuid() == 0 else ""
    listen = " ssl" if certificate else ""
    (work / "conf").write_text(
        _NGINX.format(user=user, work=work, port=port, listen=listen, root=root.absolute(), more=more)
    )
    with running([SERVERS / "sbin/nginx", "-c", work / "conf", "-e", "stderr"], port, work / "output"):
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{port}"


def self_signed(path: Path) -> Path:
    """Writes a self-signed certificate for 127.0.0.1 to `path`, and its key to `path` + ".key"."""
    names = "-subj", "/CN=tensorferry tests", "-addext", "subjectAltName=IP:127.0.0.1"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{path}.key"
    subprocess.run(
        [SERVERS / "bin/openssl", "req", "-x509", *key, *names, "-out", path], check=True, capture_output=True
    )
    return path


@contextlib.contextmanager
def minio(work: Path, key: str, secret: str, region: str) -> Iterator[str]:
    port = free_port()
    command = [
        SERVERS / "bin/minio",
        "--certs-dir",
        work / "certs",
        "server",
        work / "data",
        "--address",
        f"127.0.0.1:{port}",
    ]
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "SITE_REGION": region, "BROWSER": "off", "UPDATE": "off"}
    with running(command, port, work / "output", **{f"MINIO_{name}": value for name, value in settings.items()}):
        yield f"http://127.0.0.1:{port}"
