"""The tables that `outputs` may have in the configuration."""

from flowwarden.outputs.destinations.destination import Destination
from flowwarden.outputs.destinations.file import File
from flowwarden.outputs.destinations.security_hub import SecurityHub
from flowwarden.outputs.destinations.syslog import Syslog
from flowwarden.outputs.destinations.webhook import Webhook

DESTINATIONS: tuple[type[Destination], ...] = (Webhook, Syslog, SecurityHub, File)
