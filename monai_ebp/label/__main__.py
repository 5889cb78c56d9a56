"""Start a MONAI Label server for a folder of images. Only this machine can reach it."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from monai_ebp.data.writing import write_files
from monai_ebp.errors import InputError
from monai_ebp.networks.checkpoints import load_network

__all__ = ["main", "serve"]

_HOSTS = ("127.0.0.1", "localhost")
_ENTRY = "from monai_ebp.label.app import EbpApp\n"


def serve(studies: Path, port: int, app_dir: Path, conf: dict[str, str]) -> None:
    """Run the server until it is interrupted. See `EbpApp` for `conf`."""
    # MONAI Label reads its settings on import.
    os.environ["MONAI_LABEL_TRACKING_ENABLED"] = os.environ["MONAI_LABEL_AUTO_UPDATE_SCORING"] = "false"
    os.environ["MONAI_LABEL_SESSION_PATH"] = str(app_dir / "sessions")
    from fastapi.middleware.trustedhost import TrustedHostMiddleware
    from fastapi.responses import JSONResponse
    from monailabel.app import app
    from monailabel.main import Main

    app.user_middleware.clear()  # its one middleware lets any web page in a browser read the scans
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)
    app.add_exception_handler(InputError, lambda request, error: JSONResponse({"detail": str(error)}, 400))
    entry = app_dir / "main.py"
    if entry.exists() and entry.read_text() != _ENTRY:
        raise InputError(f"{entry}: belongs to something else; choose another --app-dir")
    write_files({entry: _ENTRY})
    launcher = Main()
    options = [f"--app={app_dir}", f"--studies={studies}", f"--host={_HOSTS[0]}", f"--port={port}"]
    arguments = launcher.args_parser().parse_args(["start_server", *options])
    arguments.conf = list(conf.items())
    launcher.action_start_server(arguments)


def main() -> None:
    """Read the command line, and serve."""
    parser = argparse.ArgumentParser(prog="python -m monai_ebp.label", description=__doc__)
    parser.add_argument("studies", type=Path, help="the folder of scans and X-rays; submitted labels go to its labels/")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    parser.add_argument("--organs", default="", help="further organs to label, joined by commas")
    parser.add_argument("--checkpoint", type=Path, help="organ weights to start with, instead of the shipped ones")
    parser.add_argument("--app-dir", type=Path, help="for trained weights and logs; default: STUDIES/.monai_ebp")
    arguments = parser.parse_args()
    studies = arguments.studies.resolve()
    app_dir = (arguments.app_dir or studies / ".monai_ebp").resolve()
    conf = {"organs": arguments.organs}
    try:
        if not studies.is_dir():
            raise InputError(f"{arguments.studies}: no such folder")
        if arguments.checkpoint:
            load_network(arguments.checkpoint, "ebp_organs")
            conf["checkpoint"] = str(arguments.checkpoint.resolve())
        serve(studies, arguments.port, app_dir, conf)
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
