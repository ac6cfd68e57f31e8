"""Rows a second of other scorers on one LightGBM model."""

import json
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import tl2cgen
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType

folder = Path(sys.argv[1])
rows, booster = np.load(folder / "rows.npy"), lightgbm.Booster(model_file=folder / "trees.txt")
if not (library := folder / "trees.so").exists():
    model = treelite.frontend.from_lightgbm(booster)
    tl2cgen.export_lib(model, toolchain="gcc", libpath=library, params={"quantize": 1, "parallel_comp": 2})
compiled = tl2cgen.Predictor(library)
graph = onnxmltools.convert_lightgbm(
    booster, initial_types=[("x", FloatTensorType([None, rows.shape[1]]))], zipmap=False
)
session = onnxruntime.InferenceSession(graph.SerializeToString())
scorers = {
    "TL2cgen": lambda: compiled.predict(tl2cgen.DMatrix(rows), pred_margin=True),
    "LightGBM": lambda: booster.predict(rows, raw_score=True),
    "ONNX Runtime": lambda: session.run([session.get_outputs()[1].name], {"x": rows}),
}
rates = dict.fromkeys(scorers, 0)
for _ in range(3):
    for name, score in scorers.items():
        begin = time.perf_counter()
        score()
        rates[name] = max(rates[name], len(rows) / (time.perf_counter() - begin))
print(json.dumps(rates))
