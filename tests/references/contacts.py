"""Contacts as plain Python, a flow at a time. A flow is a dict with times in microseconds; what it lacks is None."""

import ipaddress
import math
from collections import defaultdict

from flowwarden.model.addresses import to_text
from flowwarden.model.contact import AMOUNTS, COUNTS, DAY_US, HOUR_US, MAXIMA, MINUTE_US
from flowwarden.model.flow import RESOURCE_COLUMNS, TCP
from flowwarden.model.locality import PRIVATE_NETWORKS

PRIVATE = [ipaddress.ip_network(text) for text in PRIVATE_NETWORKS]


def contacts(flows, trusted_tunnels=()):
    """Named and in order. A flow's `increments`, if it has any to state, are (start, end, sent, received)."""
    grouped = defaultdict(list)
    for flow in complete(flows):
        ends = {f"{end}_{name}": get(flow, end) for end in ("src", "dst") for name, get in NAMING.items()}
        key = {**ends, "dst_port": flow["dst_port"] or 0, "protocol": flow["protocol"] or 0}
        for row in rows_of(flow, trusted_tunnels):
            grouped[(*key.items(), ("minute", row["time"][0] // MINUTE_US))].append(row)
    return sorted(({**dict(key), **merge(rows)} for key, rows in grouped.items()), key=order)


def site(flows, day):
    found = set()
    for flow in complete(flows):
        ids = tuple(flow[name] for name in RESOURCE_COLUMNS)
        is_unsure = any(ids) and flow["src_local"] is None and flow["dst_local"] is None
        for end in ("src", "dst"):
            is_marked, address = bool(flow[f"{end}_local"]), flow[f"{end}_ip"]
            if flow["start"] // DAY_US == day and (is_marked or (is_unsure and is_private(address))):
                found.add((scope(flow, end), address, is_marked, *ids))
    return found


def complete(flows):
    padded = [defaultdict(lambda: None, flow) for flow in flows]
    return [flow for flow in padded if known(flow["start"], flow["src_ip"], flow["dst_ip"])]


def known(*values):
    return None not in values


def is_private(address):
    return any(ipaddress.ip_address(to_text(address)) in network for network in PRIVATE)


def scope(flow, end):
    if f"{end}_scope" in flow:
        return flow[f"{end}_scope"]
    return (flow["vpc_id"] or flow["account_id"]) if is_private(flow[f"{end}_ip"]) else None


NAMING = {"scope": scope, "ip": lambda flow, end: flow[f"{end}_ip"]}


def order(contact):
    source, target = ((contact[f"{end}_ip"], contact[f"{end}_scope"] or "") for end in ("src", "dst"))
    return source, contact["first_us"], target, contact["dst_port"], contact["protocol"]


def merge(rows):
    contact = {name: sum(row.get(name, 0) for row in rows) for name in COUNTS + AMOUNTS}
    contact |= {name: max(row.get(name, 0) for row in rows) for name in MAXIMA}
    contact["first_us"], contact["first_src_port"] = min(row["time"] for row in rows)
    contact["last_us"], contact["last_src_port"] = max(row["time"] for row in rows)
    contact["seconds"] = sum({2 ** (row["time"][0] // 10**6 % 60) for row in rows if row.get("connections")})
    return contact


def rows_of(flow, trusted_tunnels):
    start, end, resolution_s = flow["start"], flow["end"] or flow["start"], flow["resolution_s"] or 0

    def held_s(until):
        return min(max((until - (flow["opened"] or start)) // 10**6 - 2 * resolution_s, 0), 2**31 - 1)

    sizes = [
        flow[f"{side}_bytes"] if known(flow[f"{side}_bytes"]) else flow[f"{side}_payload_bytes"] or 0
        for side in ("src", "dst")
    ]
    rows = [
        {
            "time": (since, flow["src_port"] or 0),
            "end_us": until,
            "held_s": held_s(until),
            "sent_bytes": sent,
            "received_bytes": received,
            "resolution_s": resolution_s,
            "is_ssh": flow["service"] == "ssh",
        }
        for since, until, sent, received in spans(start, end, *sizes, resolution_s, flow["increments"])
    ]
    rows[0] |= judged(flow, held_s(end), (end - start) / 1e6, trusted_tunnels) | {"largest_reply_bytes": sizes[1]}
    return rows


def spans(start, end, sent, received, resolution_s, increments):
    if increments is not None:
        rest = sent - sum(one[2] for one in increments), received - sum(one[3] for one in increments)
        return [(start, min([end] + [one[0] for one in increments]), *rest), *increments]
    if end - start <= (120 + 2 * resolution_s) * 10**6 or end - start > 366 * DAY_US:
        return [(start, end, sent, received)]
    hours = range(start - start % HOUR_US, end, HOUR_US)
    max_rows = min(max(max(sent, received) // 10_000, 25), 745)
    edges = [start, *hours[:: math.ceil(len(hours) / max_rows)][1:], end]
    totals = [
        [int(size * ((edge - start) / (end - start))) for edge in edges[:-1]] + [size] for size in (sent, received)
    ]
    return [(edges[n], edges[n + 1], *(total[n + 1] - total[n] for total in totals)) for n in range(len(edges) - 1)]


def payloads(flow):
    ip_header = 40 if ":" in to_text(flow["src_ip"]) else 20
    found = []
    for side in ("src", "dst"):
        packets, size = flow[f"{side}_packets"], flow[f"{side}_bytes"]
        if not known(packets, size):
            found.append(None)
        elif flow["protocol"] != TCP:
            found.append(max(size - packets * (ip_header + 8), 0))
        else:
            estimate = size - packets * (ip_header + 32)
            if size > packets * (ip_header + 44):
                found.append(estimate)
            elif side == "dst" or estimate <= 12:
                found.append(0)
            elif not known(flow["dst_packets"], flow["dst_bytes"]):
                found.append(None)
            else:
                found.append(estimate if flow["dst_bytes"] > flow["dst_packets"] * (ip_header + 44) else 0)
    stated = flow["src_payload_bytes"], flow["dst_payload_bytes"]
    return [estimate if size is None else size for size, estimate in zip(stated, found, strict=True)]


def judged(flow, held_s, duration_s, trusted_tunnels):
    outcome, is_tcp, packets = flow["outcome"], flow["protocol"] == TCP, flow["src_packets"] or 0
    sent, received = payloads(flow)
    opens = flow["first"] is not False and outcome != "midstream"
    answered = opens and outcome == "answered"
    is_large = (sent or 0) > 4000 or (received or 0) > 6000
    is_working = (known(sent, received) and sent + received > 30_000) or (is_large and held_s > 600)
    is_complete = flow["handshake"] if known(flow["handshake"]) else bool(sent and received)
    row = {
        "flows": 1,
        "connections": opens,
        "refused": opens and outcome == "refused",
        "unanswered": opens and outcome in ("unanswered", "blocked"),
        "unknown": (opens and outcome is None) or (answered and sent is None),
        "working": outcome == "answered" and is_working,
        "handshakes": answered and is_tcp and is_complete and flow["tunnel_src_ip"] in (None, *trusted_tunnels),
    }
    if answered and is_tcp:
        row["logins" if is_working else verdict(flow, sent, received, held_s, is_large)] = 1
    if outcome in ("refused", "unanswered", "blocked") or (outcome == "answered" and is_tcp and sent == received == 0):
        row |= {"one_way_packets": packets, "one_way_packets_per_s": math.ceil(packets / max(duration_s, 10))}
    if outcome == "midstream" and 0 in (flow["dst_packets"], flow["dst_bytes"]):
        row["stray_packets"] = math.ceil(packets * 60 / max(duration_s, 60))
    return row


def verdict(flow, sent, received, held_s, is_large):
    port, out, back = flow["dst_port"], flow["src_packets"], flow["dst_packets"]
    is_ssh, is_over = flow["service"] == "ssh" or port in (22, 2222), held_s <= 180 and not flow["ongoing"]
    packets = out + back if known(out, back) else None
    if received is None or (sent is None and not is_ssh):
        return "logins" if is_large and not is_ssh and sent != 0 else None
    if sent is None:
        return refusal_name(packets, is_over and fits_ssh_refusal(0, received, out, back, held_s))
    if sent == received == 0:
        return "no_payload"
    if sent < (200 if is_ssh else 1) and received <= 1500:
        return "banner_only"
    if sent == 0:
        return None
    if is_ssh and 2200 <= sent < 2900 and received <= 3200 and known(packets) and packets < 20:
        return "banner_only"
    if name := refusal_name(packets, is_ssh and is_over and fits_ssh_refusal(sent, received, out, back, held_s)):
        return name
    if is_over and not is_large and sent >= {3389: 1100, 5900: 28, 5901: 28}.get(port, math.inf):
        return "login_refusals"
    lagged = known(packets) and out < back
    went_on = received > 3700 or (received > 2150 and known(packets) and packets > 34 and not lagged)
    if (went_on and sent >= 1600 and not (held_s > 60 and (lagged or not is_large))) if is_ssh else is_large:
        return "logins"
    return "short" if not is_large and held_s <= 180 else None


def refusal_name(packets, is_refusal):
    if not is_refusal:
        return None
    return "key_exchanges" if known(packets) and packets < 20 else "login_refusals"


def fits_ssh_refusal(sent, received, out, back, held_s):
    is_counted = known(out, back)
    no_channel = not is_counted or out + back <= (25 if received < 1600 else 32)
    made_to_wait = held_s >= 5 and is_counted and back > out + 1
    return received >= 200 and (
        (received <= 2150 and (no_channel or (held_s >= 5 and received >= 1600)))
        or (received <= 2600 and ((no_channel and held_s >= 1) or made_to_wait))
        or (received <= 3200 and sent >= 2200 and is_counted and 20 <= out + back <= (38 if sent >= 2900 else 34))
    )
