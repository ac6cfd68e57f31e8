"""Three GROUP BY rules: ports, hosts and SSH attempts for each source and hour."""

import sys

import duckdb

kind, path = sys.argv[1:]
vpc = "srcaddr AS source, dstaddr AS target, dstport AS port, start // 3600 AS hour FROM "
flows = {
    "text": vpc + "read_csv($path, delim = ' ')",
    "parquet": vpc + "read_parquet($path)",
    "zeek": "column03 AS source, column05 AS target, column06 AS port, floor(column01 / 3600) AS hour "
    "FROM read_csv($path, delim = '\t', skip = 8, header = false, nullstr = '-')",
}[kind]
query = f"""
    SELECT source, hour, count(DISTINCT port) AS ports, count(DISTINCT target) AS hosts,
           count(*) FILTER (port = 22) AS attempts
    FROM (SELECT {flows}) GROUP BY source, hour HAVING ports >= 15 OR hosts >= 20 OR attempts >= 20
"""
print(len(duckdb.execute(query, {"path": path}).fetchall()), "alerts")
