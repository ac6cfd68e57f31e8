"""The blocking settings that a state folder remembers, so that a run which omits them endangers nobody."""

import logging
from contextlib import suppress
from dataclasses import asdict, replace

from flowwarden.config import Config, load_config
from flowwarden.errors import FlowwardenError
from flowwarden.model.locality import LocalNetworks
from flowwarden.response.enforcers.enforcer import Enforcer
from flowwarden.response.responder import Responder
from flowwarden.response.settings import Response
from flowwarden.state.database import State

_ASSUMED = "assumed"
_log = logging.getLogger("flowwarden")


def remember_networks(state: State, command: str, local: LocalNetworks) -> None:
    """What one command stated is replaced only when that command states it again."""
    known = state.note("networks", {})
    changed = {command: [*local.networks], _ASSUMED: []} if local.is_stated else {_ASSUMED: [*local.networks]}
    if known | changed != known:
        state.set_note("networks", known | changed)


def stated_networks(state: State, command: str) -> list[str]:
    return state.note("networks", {}).get(command, [])


def own_networks(state: State, config: Config) -> list[str]:
    """Every network that is ours by anyone's account."""
    return [*config.local, *(network for networks in state.note("networks", {}).values() for network in networks)]


def remember_response(state: State, settings: Response, config: Config) -> None:
    state.set_note("response", asdict(settings))
    state.set_note("response_file", config.path and str(config.path.absolute()))


def response_for(state: State, config: Config) -> Response:
    """The configuration's `[response]`. Without one: the defaults, but the remembered allowlist and firewalls."""
    known = _remembered_response(state)
    if config.states_response:
        return with_allowlist_kept(config, known.allow)
    enforcers = {name: value for name, value in vars(known).items() if isinstance(value, Enforcer)}
    return Response(allow=known.allow, **enforcers)  # type: ignore[arg-type]


def with_allowlist_kept(config: Config, allowed: list[str]) -> Response:
    """A file that was cut off at a line's end is sound TOML, so only `allow = []` empties the allowlist."""
    if not allowed or config.response.allow or config.path is None or "allow" in (config.response_keys or ()):
        return config.response
    _log.info(f"{config.path} has no allowlist, so the earlier one is kept. To empty that, write allow = [].")
    return replace(config.response, allow=allowed)


def _remembered_response(state: State) -> Response:
    from pydantic import TypeAdapter

    return TypeAdapter(Response).validate_python(state.note("response", {}))


def _as_last_run(state: State) -> Response:
    """The right to block our own hosts lasts only while the file that gave it still does."""
    known = _remembered_response(state)
    if not (known.block_local and (path := state.note("response_file"))):
        return known
    with suppress(FlowwardenError):
        return replace(known, block_local=load_config(path).response.block_local)
    return replace(known, block_local=False)


def responder_for(state: State, config: Config, enforcer: str | None, is_adding: bool = True) -> Responder:
    """For blocks by hand. Without a configuration, the settings are as `watch` or `detect` last had them."""
    settings = response_for(state, config) if config.path or config.states_response else _as_last_run(state)
    if enforcer and is_adding:
        settings.enforcer(enforcer).prepare()
        if config.states_response:
            # Whoever removes these blocks later will need the same firewall.
            remember_response(state, settings, config)
    return Responder(state, settings, own_networks(state, config), enforcer or state.note("enforcer"))
