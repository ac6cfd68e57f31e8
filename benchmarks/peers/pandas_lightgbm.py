"""The short script that a researcher would write, for attack against benign only. It prints its accuracy."""

import sys

import lightgbm
import pandas as pd

train, test = (pd.read_csv(path) for path in sys.argv[1:3])
for name in ("protocol_type", "service", "flag"):
    train[name] = train[name].astype("category")
    test[name] = pd.Categorical(test[name], train[name].cat.categories)
data = lightgbm.Dataset(train.drop(columns="label"), train["label"] != "normal")
model = lightgbm.train({"objective": "binary", "verbosity": -1}, data, 100)
print(((model.predict(test.drop(columns="label")) > 0.5) == (test["label"] != "normal")).mean())
