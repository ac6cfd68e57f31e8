"""The stages that a model file may hold. Their names and fields are part of its format."""

from flowwarden.learning.clustering.assignment import MergingPoint, NearestCentre, Router
from flowwarden.learning.fuzzy.rules import FuzzyRules
from flowwarden.learning.instances import Neighbours, RadialBasis, Vote
from flowwarden.learning.networks.forward import Network
from flowwarden.learning.novelty import Distance, TwoStageVerdict
from flowwarden.learning.scaling import Linear, Scaler, Selection
from flowwarden.learning.stage import Chain, Constant, Softmax
from flowwarden.learning.trees.forest import Forest

STAGES = (
    *(Chain, Constant, Linear, Scaler, Selection, Softmax),
    *(MergingPoint, NearestCentre, Router, Vote),
    *(Distance, Forest, FuzzyRules, Neighbours, Network, RadialBasis, TwoStageVerdict),
)
