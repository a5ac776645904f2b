"""A real Spark cluster on loopback, with two executors in processes of their own."""

import os
import sys
import time
from unittest import mock

import pyspark
import pytest
from pyspark.sql import SparkSession

from tests.servers import HOST, START_SECONDS

_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto"  # start quickly, and leave the cores to the work
_SETTINGS = {
    "spark.driver.host": HOST,
    "spark.driver.bindAddress": HOST,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.driver.extraJavaOptions": _JAVA,
    "spark.executor.extraJavaOptions": _JAVA,
    "spark.locality.wait": "0",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",  # compiling a query would take longer than running it
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.session.timeZone": "Asia/Kathmandu",  # no answer may depend on it
}


def _start(folder):
    # Workers look for Spark's jars by its home, and keep their files there unless they are told of another place.
    env = {"SPARK_HOME": pyspark.__path__[0], "SPARK_SCALA_VERSION": "2.13", "SPARK_TESTING": "1"}
    env |= {"SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_HOSTNAME": HOST, "PYSPARK_PYTHON": sys.executable}
    with mock.patch.dict(os.environ, env):
        settings = _SETTINGS | {"spark.sql.warehouse.dir": str(folder), "spark.local.dir": str(folder)}
        return SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    session = _start(tmp_path_factory.mktemp("spark"))
    try:
        deadline = time.monotonic() + 5 * START_SECONDS
        while session.sparkContext._jsc.sc().getExecutorIds().size() < 2:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield session
    finally:
        session.stop()
