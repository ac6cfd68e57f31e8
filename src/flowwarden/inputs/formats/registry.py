"""The formats, in the order that they are tried."""

from dataclasses import replace

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.format import Format, ReadOptions
from flowwarden.inputs.formats import argus, aws, azure, cic, gcp, kdd, mapped, nfdump, own, suricata, zeek, zeek_ssh
from flowwarden.model.statistics import CORRECTED, ORIGINAL, PYPI, VERSION_4

CAPTURE = "capture"
FORMATS: tuple[Format, ...] = (
    own.OWN,
    zeek_ssh.ZEEK_SSH,
    zeek.ZEEK,
    argus.LABELLED,
    argus.ARGUS,
    nfdump.NFDUMP,
    aws.AWS,
    azure.AZURE,
    gcp.GCP,
    suricata.SURICATA_NETFLOW,
    suricata.SURICATA,
    cic.CIC,
    kdd.KDD_TABLE,
)
_BY_NAME = {known.name: tuple(form for form in FORMATS if form.name == known.name) for known in FORMATS} | {
    meter: (cic.from_meter(meter),) for meter in (ORIGINAL, VERSION_4, CORRECTED, PYPI)
}
_OTHER_NAMES = {
    "aws": "aws-vpc",
    "vpc": "aws-vpc",
    "gcp": "gcp-vpc",
    "nsl-kdd": "kdd",
    "pcap": CAPTURE,
    "pcapng": CAPTURE,
}


def formats_for(options: ReadOptions) -> tuple[Format, ...]:
    name = options.format and _OTHER_NAMES.get(options.format.lower(), options.format.lower())
    if name and name != CAPTURE and name not in _BY_NAME:
        raise FlowwardenError(f"no input format is called {name!r}; choose from {', '.join([CAPTURE, *_BY_NAME])}")
    formats = FORMATS
    if name:  # what the user has stated needs less evidence
        stated = () if name == CAPTURE else _BY_NAME[name]
        formats = tuple(replace(known, least_known_share=0) if known.least_known_share else known for known in stated)
    if options.log_format:
        formats = tuple(aws.with_log_format(options.log_format) if known is aws.AWS else known for known in formats)
    return (mapped.with_columns(options.columns), *formats) if options.columns else formats
