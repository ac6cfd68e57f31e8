"""The behaviours that run by default."""

from flowwarden.detectors.brute_force import BruteForce
from flowwarden.detectors.detector import Detector
from flowwarden.detectors.flood import Flood
from flowwarden.detectors.host_sweep import HostSweep
from flowwarden.detectors.port_scan import PortScan

DETECTORS: tuple[type[Detector], ...] = (PortScan, HostSweep, BruteForce, Flood)
