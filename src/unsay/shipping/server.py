"""A llama.cpp server on loopback, for as long as a measurement takes."""

import http.client
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from unsay.core.errors import InputError, UnsayError

PROGRAM = "llama-server"
_HOST = "127.0.0.1"
# Prompts are short, and a model's whole context can take many gigabytes.
_OPTIONS = ("--ctx-size", "8192", "--cache-ram", "0", "--jinja")
_SECONDS_TO_LOAD = 600


def find_server(given: str | None) -> str | None:
    """The program that the user named, or else the one on PATH, if any."""
    if not (program := shutil.which(given or PROGRAM)) and given:
        raise InputError(f"--server {given} is not a program that can be run")
    return program


def server_command(program: str, arguments: Sequence[str], port: int, alias: str) -> list[str]:
    return [program, *arguments, "--host", _HOST, "--port", str(port), "--alias", alias, *_OPTIONS]


def api_url(port: int) -> str:
    return f"http://{_HOST}:{port}/v1"


@contextmanager
def serving(program: str, arguments: Sequence[str], log: Path) -> Iterator[tuple[str, str]]:
    """Yield the URL and the model's name, once the model that `arguments` name is loaded."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    alias = f"export-{secrets.token_hex(4)}"
    command = server_command(program, arguments, port, alias)
    command += ["--threads", str(torch.get_num_threads())]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + _SECONDS_TO_LOAD
            while not _serves(port, alias):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise UnsayError(f"{program} did not start; {log} says why")
                time.sleep(0.1)
            yield api_url(port), alias
        finally:
            server.kill()


def _serves(port: int, alias: str) -> bool:
    """The name shows that the server is ours, and not another that took the port meanwhile."""
    with closing(http.client.HTTPConnection(_HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/props")
            response = connection.getresponse()
            return response.status == 200 and alias.encode() in response.read()
        except (OSError, http.client.HTTPException):
            return False
