import os
import subprocess
from contextlib import contextmanager

import httpx
import pytest

import flowwarden
from tests.support import renderers, tables, traffic
from tests.support.processes import FLOWWARDEN, running

TOKEN = "a-token-for-tests"
MARKUP = "=cmd|<img/src=x/onerror=document.title=1>\x1b[2J"


@contextmanager
def serving(folder, *options):
    arguments = [*FLOWWARDEN, "serve", "--state", folder, "--port", 0, *options]
    with running(*arguments, env=os.environ | {"FLOWWARDEN_TOKEN": TOKEN}, stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().partition("/?")[0]
        with httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60
        ) as client:
            client.link, client.token = f"{url}/?token={TOKEN}", TOKEN
            yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A day's VPC log whose interface id is markup, its findings and report, and a model."""
    folder = tmp_path_factory.mktemp("console")
    day = traffic.eventful_day() + traffic.guessing("203.0.113.20", sessions=30) + traffic.periodic(port=4444)
    (folder / "vpc.log").write_bytes(renderers.lines(renderers.aws_lines(renderers.aws_records(day, MARKUP))))
    flowwarden.detect(folder / "vpc.log", state=folder, report=folder / "report.html")
    flowwarden.train(tables.source(tables.kdd()), method="decision-tree").save(folder / "model")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder, "--model", folder / "model") as client:
        client.markup = MARKUP
        yield client
