"""Following the `[response]` table of a configuration file that may be caught half written."""

import logging
from dataclasses import replace

from flowwarden.config import Config, load_config
from flowwarden.errors import FlowwardenError
from flowwarden.files import read_text
from flowwarden.response.settings import Response
from flowwarden.run.remembered import with_allowlist_kept

# A file that has not changed for this long is taken to be finished.
_SETTLED_S = 2
_log = logging.getLogger("flowwarden")


class ResponseFile:
    """New entries of the allowlist count at once. Everything else waits until the file has settled."""

    def __init__(self, config: Config, settings: Response) -> None:
        self._path, self.settings = config.path, settings
        self._applied = self._seen = read_text(self._path, "the configuration") if self._path else ""
        self._seen_s = 0.0
        # Why the file as it stands cannot be used.
        self.trouble: str | None = None

    def look(self, now_s: float) -> None:
        try:
            self._read(now_s)
            self.trouble = None
        except FlowwardenError as error:
            self.trouble = f"{error}; no new blocks are made until it is mended"

    def _read(self, now_s: float) -> None:
        if not self._path or (text := read_text(self._path, "the configuration")) == self._applied:
            self._seen = self._applied
            return
        if text != self._seen:
            self._seen, self._seen_s = text, now_s
        if not text.strip():
            raise FlowwardenError(f"{self._path}: the configuration is empty")
        config = load_config(self._path)
        allowed = list(dict.fromkeys([*self.settings.allow, *config.response.allow]))
        if now_s - self._seen_s < _SETTLED_S:
            self.settings = replace(self.settings, allow=allowed)
            return
        _log.info("Read [response] from the configuration again.")
        self.settings, self._applied = with_allowlist_kept(config, allowed), text
