"""Spark MLlib's boosted trees: `train TABLE MODEL` makes 100 of up to 32 leaves, and `score TABLE MODEL OUTPUT` uses them."""

import os
import sys

from pyspark.find_spark_home import _find_spark_home
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import GBTClassifier
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession

os.environ |= {"SPARK_HOME": _find_spark_home(), "SPARK_LOCAL_IP": "127.0.0.1"}
url, action, table, model, *output = sys.argv[1:]
spark = SparkSession.builder.master(url).config("spark.ui.enabled", "false").getOrCreate()
rows, symbols = spark.read.parquet(table), ["protocol_type", "service", "flag"]
if action == "train":
    coded = [f"{name}_code" for name in symbols]
    stages = [
        StringIndexer(inputCols=symbols, outputCols=coded, handleInvalid="keep"),
        VectorAssembler(
            inputCols=[name for name in rows.columns if name not in (*symbols, "label")] + coded, outputCol="features"
        ),
        GBTClassifier(labelCol="attack", maxIter=100, maxDepth=5, maxBins=80),
    ]
    Pipeline(stages=stages).fit(rows.selectExpr("*", "double(label != 'normal') AS attack")).save(model)
else:
    scored = PipelineModel.load(model).transform(rows)
    scored.select("prediction", vector_to_array("probability")[1].alias("score"), "label").write.mode(
        "overwrite"
    ).parquet(output[0])
