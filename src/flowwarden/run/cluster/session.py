"""Starting a Spark session, and turning Spark's failures into one line."""

import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from flowwarden.errors import FlowwardenError, import_extra
from flowwarden.run.cluster.cluster import Cluster

_CONNECT_S, _REGISTER_S = 5, 22
_CAUSE = re.compile(r"(?m)^(?:Caused by: )?((?:[\w$]+\.)*)(\w+(?:Error|Exception)): (.+)$")


@contextmanager
def connected(spark: Any) -> Iterator[Cluster]:
    """`spark` is a master's URL, or a session, which is then left running."""
    import_extra("pyspark", "spark", "--spark")
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    session, is_ours = _session(spark) if isinstance(spark, str) else (spark, False)
    cluster = Cluster(session.sparkContext)
    try:
        yield cluster
    except (Py4JError, PySparkException) as error:
        raise FlowwardenError(_cause(str(error))) from error
    finally:
        with suppress(Py4JError, OSError):
            session.stop() if is_ours else cluster.release()


def _cause(trace: str) -> str:
    """Spark hands on an executor's error only as the text of its traceback."""
    causes = _CAUSE.findall(trace)
    for module, name, message in causes:
        if module.startswith("flowwarden."):
            return message
        if name == "ModuleNotFoundError":
            return f"Spark's executors: {message}; install flowwarden there, or set PYSPARK_PYTHON (docs/spark.md)"
    return f"the Spark job failed: {': '.join(causes[-1][1:]) if causes else trace.strip()[:300]}"[:500]


def _session(url: str) -> tuple[Any, bool]:
    import pyspark
    from pyspark.sql import SparkSession

    if active := SparkSession.getActiveSession():
        return active, False
    if not shutil.which(f"{home}/bin/java" if (home := os.environ.get("JAVA_HOME")) else "java"):
        raise FlowwardenError("--spark needs Java 17 or later: install it, or set JAVA_HOME")
    builder = SparkSession.builder.master(url).appName("flowwarden").config("spark.ui.showConsoleProgress", "false")
    if url.startswith("local"):
        # A local cluster starts its executors from there. Installed by pip, the package is Spark's home.
        if ((package := Path(pyspark.__file__).parent) / "jars").is_dir():
            os.environ.setdefault("SPARK_HOME", str(package))
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        builder = builder.config("spark.ui.enabled", "false")
    if is_standalone := url.startswith("spark://"):
        _check_master(url)
    builder = builder.config("spark.executorEnv.POLARS_MAX_THREADS", "1")
    started: list[Any] = []

    def start() -> None:
        try:
            started.append(builder.getOrCreate())
        except Exception as error:  # the gateway, py4j and Spark each have their own kinds
            started.append(error)

    with _java_output() as log:
        (thread := Thread(target=start, daemon=True)).start()
        thread.join(_REGISTER_S if is_standalone else None)
    if not started:
        raise FlowwardenError(f"{url}: it does not answer as a Spark master")
    if isinstance(started[0], Exception):
        said = _CAUSE.findall(f"{started[0]}\n{log.read_text(errors='replace')}")
        raise FlowwardenError(f"{url}: Spark did not start: {said[0][-1] if said else str(started[0]).splitlines()[0]}")
    log.unlink()
    return started[0], True


def _check_master(url: str) -> None:
    """Spark itself would keep trying for a minute."""
    cause = ""
    for place in url.removeprefix("spark://").split(","):
        host, _, port = place.rstrip("/").rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
            return
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error, "strerror", "write it like spark://host:7077") or "no answer"
    raise FlowwardenError(f"{url}: cannot reach the Spark master: {cause}")


@contextmanager
def _java_output() -> Iterator[Path]:
    """Java inherits a file in place of our output, where its logging would mix with the results."""
    with tempfile.NamedTemporaryFile(prefix="flowwarden-spark-", suffix=".log", delete=False) as log:
        ours = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in ours:
                os.dup2(log.fileno(), descriptor)
            yield Path(log.name)
        finally:
            for descriptor, copy in ours.items():
                os.dup2(copy, descriptor)
                os.close(copy)
