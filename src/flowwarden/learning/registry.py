"""The stages that a model file may hold. Their names and fields are part of its format."""

from flowwarden.learning.novelty import Distance, TwoStageVerdict
from flowwarden.learning.scaling import Linear, Scaler, Selection
from flowwarden.learning.stage import Chain, Constant, Softmax
from flowwarden.learning.trees.forest import Forest

STAGES = (Chain, Constant, Distance, Forest, Linear, Scaler, Selection, Softmax, TwoStageVerdict)
