"""Starting a real MONAI Label server on this machine, for the check and the benchmark."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
from monailabel.client import MONAILabelClient


@contextmanager
def serving(arguments, folder, env=None):
    """Run `python -m <arguments> --port <a free one>` with its log in `folder`; yield a client and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "server.log"
    with log.open("w") as file:
        command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
        server = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, cwd=folder, env=env)
    try:
        deadline = time.monotonic() + 300
        while "Uvicorn running" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.5)
        yield MONAILabelClient(f"http://127.0.0.1:{port}", tmpdir=str(folder), client_id="check"), server
    finally:
        if server.poll() is None:
            for process in [*server.children(recursive=True), server]:
                process.kill()
            server.wait()
