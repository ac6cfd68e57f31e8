"""The behaviours that run by default."""

from flowwarden.detection.detector import Detector
from flowwarden.detection.rules.beacon import Beacon
from flowwarden.detection.rules.brute_force import BruteForce
from flowwarden.detection.rules.distributed_guessing import DistributedGuessing
from flowwarden.detection.rules.exfiltration import Exfiltration
from flowwarden.detection.rules.flood import Flood
from flowwarden.detection.rules.host_sweep import HostSweep
from flowwarden.detection.rules.listed_address import ListedAddress
from flowwarden.detection.rules.port_scan import PortScan
from flowwarden.detection.rules.spam import Spam

DETECTORS: tuple[type[Detector], ...] = (
    PortScan,
    HostSweep,
    BruteForce,
    DistributedGuessing,
    Flood,
    Spam,
    Beacon,
    Exfiltration,
    ListedAddress,
)
