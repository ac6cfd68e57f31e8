"""The 41 columns of KDD Cup 99 and NSL-KDD, under our names."""

KDD = "kdd"
_NAMES = (
    "duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins "
    "logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files "
    "num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate "
    "srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count "
    "dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate "
    "dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate"
).split()
# In a flow, src_bytes counts headers too; here it is payload.
_RENAMED = {"src_bytes": "src_data_bytes", "dst_bytes": "dst_data_bytes"}
KDD_COLUMNS = {name: _RENAMED.get(name, name) for name in _NAMES}
KDD_SYMBOLS = ("protocol_type", "service", "flag")


def kdd_unit(column: str) -> str:
    if column in KDD_SYMBOLS:
        return "symbol"
    suffix = column.rsplit("_")[-1]
    return {"duration": "seconds", "bytes": "bytes", "rate": "ratio"}.get(suffix, "count")
