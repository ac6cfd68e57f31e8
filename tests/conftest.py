import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from flowwarden.cli import main
from tests.support.namespaces import made_network

# AWS code must never find real credentials or ask the metadata service for them.
os.environ.pop("AWS_PROFILE", None)
os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_SESSION_TOKEN": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
}


def lacking(what):
    (pytest.fail if os.environ.get("FLOWWARDEN_NO_SKIPS") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("FLOWWARDEN_DATA")
    if not folder:
        lacking("real data in FLOWWARDEN_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or lacking(name)


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `flowwarden` in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["flowwarden", *map(str, arguments)])
        capsys.readouterr()
        interrupt = signal.getsignal(signal.SIGINT)
        with pytest.raises(SystemExit) as exit:
            main.run()
        signal.signal(signal.SIGINT, interrupt)
        return Result(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def moto_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(moto_server, monkeypatch):
    """Makes clients of a moto server on loopback, where the product's own clients go too."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server)
    return lambda service: boto3.session.Session().client(service)


@pytest.fixture(scope="session")
def root(program):
    if os.geteuid() or subprocess.run([program("unshare"), "--net", "--mount", "true"]).returncode:
        lacking("root, for namespaces")


@pytest.fixture
def network(root, program):
    program("nft")
    with made_network(program("ip")) as network:
        yield network
