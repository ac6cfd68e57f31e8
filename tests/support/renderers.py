"""Connections as each producer would write them."""

import json
from datetime import UTC, datetime

from tests.support import packets
from tests.support.packets import ACK, FIN, RST, SYN, TCP

ZEEK_FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state history "
    "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents"
).split()
AWS_FIELDS = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
).split()


def lines(rows):
    return "".join(row + "\n" for row in rows).encode()


def spelled(time_s, spelling):
    return datetime.fromtimestamp(time_s, UTC).strftime(spelling)


def spelled_locally(time_s, spelling):
    """nfdump and ra print their machine's time, and no zone."""
    return datetime.fromtimestamp(time_s).strftime(spelling)


def frames(connections):
    timed = []
    for one in connections:
        sequences = {True: 1, False: 1}
        for number, (out, flags, size, options) in enumerate(every := one.packets):
            hosts, ports = (
                (one.src, one.dst)[:: 1 if out else -1],
                (one.src_port, one.port)[:: 1 if out else -1],
            )
            if one.protocol == TCP:
                body = packets.tcp(*ports, flags, bytes(size), options=b"\1" * options, sequence=sequences[out])
                sequences[out] += size + bool(flags & (SYN | FIN))
            else:
                body = packets.udp(*ports, bytes(size))
            time_s = one.start_s + one.duration_s * number / max(len(every) - 1, 1)
            timed.append((round(time_s * 1e6), packets.ethernet(packets.ip(*hosts, one.protocol, body))))
    return sorted(timed, key=lambda entry: entry[0])


def capture(connections):
    return packets.pcap(frames(connections))


def zeek_rows(connections):
    for number, one in enumerate(connections):
        history = (
            {"SF": "ShADadFf", "REJ": "Sr", "S0": "S"}[one.state]
            if one.protocol == TCP
            else "Dd"[: 1 + bool(one.received)]
        )
        yield [
            round(one.start_s, 6), f"C{number}", one.src, one.src_port, one.dst, one.port,
            "tcp" if one.protocol == TCP else "udp", round(one.end_s - one.start_s, 6), one.sent, one.received,
            one.state, history, *one.side(True)[:2], *one.side(False)[:2], "-",
        ]  # fmt: skip


def zeek(connections):
    header = ["#separator \\x09", "#path\tconn", "\t".join(["#fields", *ZEEK_FIELDS]), "#types\ttime\tstring"]
    return lines(
        [
            *header,
            *("\t".join(map(str, row)) for row in zeek_rows(connections)),
            "#close\t2026-01-01-13-00-00",
        ]
    )


def zeek_json(connections):
    return lines(json.dumps(dict(zip(ZEEK_FIELDS[:-1], row, strict=False))) for row in zeek_rows(connections))


def directions(connections):
    for one in connections:
        for out, ends in [
            (True, (one.src, one.dst, one.src_port, one.port)),
            (False, (one.dst, one.src, one.port, one.src_port)),
        ]:
            if one.side(out)[0]:
                yield one, ends, *one.side(out)


def aws_records(connections, interface="eni-0aa11111"):
    for one, ends, count, size_bytes, flags in directions(connections):
        cells = [
            2,
            "012345678901",
            interface,
            *ends,
            one.protocol,
            count,
            size_bytes,
            int(one.start_s),
            int(one.end_s),
        ]
        # AWS reports ACK only as part of SYN-ACK.
        shown = flags & (FIN | SYN | RST) | (ACK if flags & SYN and ends[0] == one.dst else 0)
        yield dict(zip(AWS_FIELDS, [*cells, "ACCEPT", "OK"], strict=True)) | {"tcp-flags": shown}


def aws_lines(records, fields=AWS_FIELDS):
    return [" ".join(str(record.get(name, "-")) for name in fields) for record in records]


def aws(connections, fields=AWS_FIELDS):
    return lines([" ".join(fields), *aws_lines(aws_records(connections), fields)])


def frame_counts(one, from_src):
    """Packets, and bytes with each packet's Ethernet header."""
    count, size_bytes, _ = one.side(from_src)
    return count, size_bytes + 14 * count


def azure_vnet(connections):
    tuples = []
    for one in connections:
        ends = (
            f"{one.src},{one.dst},{one.src_port},{one.port},{one.protocol},{'O' if one.src.startswith('10.') else 'I'}"
        )
        counts = ",".join(map(str, frame_counts(one, True) + frame_counts(one, False)))
        tuples += [
            f"{one.start_s * 1000:.0f},{ends},B,NX,0,0,0,0",
            f"{one.end_s * 1000:.0f},{ends},E,NX,{counts}",
        ]
    groups = [{"rule": "allow", "flowTuples": tuples[at : at + 50]} for at in range(0, len(tuples), 50)]
    records = [{"flowLogVersion": 4, "flowRecords": {"flows": [{"flowGroups": [group]}]}} for group in groups]
    return json.dumps({"records": records}, indent=1).encode()


def azure_nsg(connections):
    def record(one):
        ends = f"{one.src},{one.dst},{one.src_port},{one.port},{'T' if one.protocol == TCP else 'U'},"
        ends += "O" if one.src.startswith("10.") else "I"
        counts = ",".join(map(str, frame_counts(one, True) + frame_counts(one, False)))
        tuples = [f"{int(one.start_s)},{ends},A,B,,,,", f"{int(one.end_s)},{ends},A,E,{counts}"]
        return {"properties": {"Version": 2, "flows": [{"flows": [{"flowTuples": tuples}]}]}}

    return lines(json.dumps(record(one)) for one in connections)


def gcp(connections):
    def entries():
        for one, (src, dst, src_port, dst_port), count, _, _ in directions(connections):
            connection = {
                "src_ip": src,
                "dest_ip": dst,
                "src_port": src_port,
                "dest_port": dst_port,
                "protocol": one.protocol,
            }
            times = {
                name: spelled(at, "%Y-%m-%dT%H:%M:%S.%f000Z")
                for name, at in [("start_time", one.start_s), ("end_time", one.end_s)]
            }
            sizes = {
                "bytes_sent": str(one.sent if src == one.src else one.received),
                "packets_sent": str(count),
            }
            for reporter in [
                name for name, host in [("SRC", src), ("DEST", dst)] if host.startswith(("10.", "2001:db8::1"))
            ]:
                yield {"jsonPayload": {"connection": connection, "reporter": reporter, **times, **sizes}}

    return lines(map(json.dumps, entries()))


def suricata(connections):
    def event(one):
        flow = {
            name: spelled(at, "%Y-%m-%dT%H:%M:%S.%f+0000") for name, at in [("start", one.start_s), ("end", one.end_s)]
        }
        for way, (count, size_bytes, _) in [("toserver", one.side(True)), ("toclient", one.side(False))]:
            flow |= {f"pkts_{way}": count, f"bytes_{way}": size_bytes + 14 * count}
        return {
            "timestamp": flow["end"], "event_type": "flow", "src_ip": one.src, "src_port": one.src_port,
            "dest_ip": one.dst, "dest_port": one.port, "proto": "TCP" if one.protocol == TCP else "UDP", "flow": flow,
            "tcp": {"tcp_flags_ts": f"{one.side(True)[2]:02x}", "tcp_flags_tc": f"{one.side(False)[2]:02x}"},
        }  # fmt: skip

    return lines(json.dumps(event(one)) for one in connections)


def suricata_netflow(connections):
    def event(one, ends, count, size_bytes, flags):
        start, end = (spelled(at, "%Y-%m-%dT%H:%M:%S.%f+0000") for at in (one.start_s, one.end_s))
        return {
            "timestamp": end, "flow_id": one.src_port, "event_type": "netflow",
            **dict(zip(["src_ip", "dest_ip", "src_port", "dest_port"], ends, strict=True)),
            "proto": "TCP" if one.protocol == TCP else "UDP",
            "netflow": {"pkts": count, "bytes": size_bytes + 14 * count, "start": start, "end": end},
            **({"tcp": {"tcp_flags": f"{flags:02x}"}} if one.protocol == TCP else {}),
        }  # fmt: skip

    return lines(json.dumps(event(*direction)) for direction in directions(connections))


def _letters(flags):
    return "".join(letter for bit, letter in enumerate("FSRPA") if flags >> bit & 1)


def argus(connections):
    def row(one):
        (sent, sent_bytes, out), (received, received_bytes, back) = one.side(True), one.side(False)
        state = f"{_letters(out)}_{_letters(back)}" if one.protocol == TCP else "CON" if received else "INT"
        return [
            spelled_locally(one.start_s, "%Y/%m/%d %H:%M:%S.%f"), f"{one.end_s - one.start_s:.6f}", "tcp" if one.protocol == TCP else "udp",
            one.src, one.src_port, "  <->" if state == "CON" else "   ->", one.dst, one.port, state, sent + received,
            sent_bytes + received_bytes + 14 * (sent + received), sent_bytes + 14 * sent, sent, "",
        ]  # fmt: skip

    header = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts,Label"
    return lines([header, *(",".join(map(str, row(one))) for one in connections)])


def nfdump(connections):
    rows = [
        [spelled_locally(one.start_s, "%Y-%m-%d %H:%M:%S.%f")[:-3], f"{one.end_s - one.start_s:.3f}", one.protocol,
         src, src_port, dst, dst_port, count, size_bytes, 1]
        for one, (src, dst, src_port, dst_port), count, size_bytes, _ in directions(connections)
    ]  # fmt: skip
    return lines(
        [
            "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows",
            *(",".join(map(str, row)) for row in rows),
        ]
    )


def nfdump_records(connections):
    """As `nfdump -o json` has them."""
    for one, (src, dst, src_port, dst_port), count, size_bytes, flags in directions(connections):
        first, last = (spelled_locally(at, "%Y-%m-%dT%H:%M:%S.%f")[:-3] for at in (one.start_s, one.end_s))
        version = 6 if ":" in src else 4
        yield {
            "type": "FLOW", "sampled": 0, "first": first, "last": last, "received": last, "in_packets": count,
            "in_bytes": size_bytes, "proto": one.protocol,
            "tcp_flags": "".join(letter if flags >> 7 - at & 1 else "." for at, letter in enumerate("CEUAPRSF")),
            "src_port": src_port, "dst_port": dst_port, f"src{version}_addr": src, f"dst{version}_addr": dst,
        }  # fmt: skip


def nfdump_json(connections):
    return json.dumps(list(nfdump_records(connections)), indent="\t").encode()


RENDERERS = {
    render.__name__: render
    for render in (
        capture, zeek, zeek_json, aws, azure_vnet, azure_nsg, gcp, suricata, suricata_netflow, argus, nfdump, nfdump_json
    )
}  # fmt: skip
