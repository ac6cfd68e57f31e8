"""The behaviours that run by default."""

from flowwarden.detectors.beacon import Beacon
from flowwarden.detectors.brute_force import BruteForce
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.distributed_guessing import DistributedGuessing
from flowwarden.detectors.exfiltration import Exfiltration
from flowwarden.detectors.flood import Flood
from flowwarden.detectors.host_sweep import HostSweep
from flowwarden.detectors.listed_address import ListedAddress
from flowwarden.detectors.port_scan import PortScan
from flowwarden.detectors.spam import Spam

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
