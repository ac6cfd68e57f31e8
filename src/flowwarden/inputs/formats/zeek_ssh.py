"""Zeek's ssh.log. Its sessions are flows of the conn log already, so only the outcomes of their logins are taken."""

import polars as pl

from flowwarden.inputs.format import Cell, Format, field_or_null

_FIELDS = {
    "ts": Cell.TIME,
    **dict.fromkeys(["id.orig_h", "id.resp_h"], Cell.ADDRESS),
    **dict.fromkeys(["id.orig_p", "id.resp_p"], Cell.PORT),
    "auth_success": Cell.BOOLEAN,
    "auth_attempts": Cell.COUNT,
}
LOGINS = "logins"
ONLY_OUTCOMES = "rows of Zeek's ssh.log, which give only the outcomes of logins"


def _convert(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    return frame.select(
        start="ts",
        end="ts",
        src_ip="id.orig_h",
        src_port="id.orig_p",
        dst_ip="id.resp_h",
        dst_port="id.resp_p",
        accepted=field_or_null(frame, _FIELDS)("auth_success"),
    )


ZEEK_SSH = Format(
    name="zeek-ssh",
    fields=_FIELDS,
    signs=("conn_state",),
    recognises=lambda fields: fields >= _FIELDS.keys() - {"auth_success"} and "conn_state" not in fields,
    convert=_convert,
    is_in_stream=lambda start: False if b'"conn_state"' in start.block or b'"orig_pkts"' in start.block else None,
    sparse_fields=("auth_success",),
    meter=lambda header: LOGINS,
)
