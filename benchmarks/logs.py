"""Large flow logs: the cloud VM's two days, as if each of many instances had seen them."""

import gzip
import ipaddress

import polars as pl
import zstandard

from benchmarks.common import data_folder, made

_VM = "64.225.56.201"


def _instance(number):
    return str(ipaddress.ip_address("10.0.1.1") + number)


def _copies(table, address_columns, records):
    """Remote addresses differ from one instance to the next, so that no two share a conversation."""
    for number in range(-(-records // len(table))):
        columns = []
        for name in address_columns:
            head, last = pl.col(name).str.extract(r"^(.*\.)\d+$"), pl.col(name).str.extract(r"\.(\d+)$").cast(pl.Int32)
            moved = pl.coalesce(head + ((last + number) % 256).cast(pl.String), name)
            columns.append(pl.when(pl.col(name) == _VM).then(pl.lit(_instance(number))).otherwise(moved).alias(name))
        yield number, table.head(records - number * len(table)).with_columns(columns)


def vpc_tables(records):
    files = sorted((data_folder() / "flows/rita-cloud-vm-as-vpc").iterdir())
    table = pl.concat(pl.read_csv(path, separator=" ") for path in files)
    for number, copy in _copies(table, ["srcaddr", "dstaddr"], records):
        yield copy.with_columns(pl.lit(f"eni-{number:017x}").alias("interface-id"))


def _write_text(path, tables, separator, header=""):
    with path.open("wb") as file:
        file.write(header.encode())
        for number, table in enumerate(tables):
            table.write_csv(file, separator=separator, include_header=number == 0 and not header, quote_style="never")


def vpc_text(records):
    return made(f"vpc-{records}.log", lambda path: _write_text(path, vpc_tables(records), " "))


def vpc_shuffled(records):
    def make(path):
        _write_text(path, [pl.concat(vpc_tables(records)).sample(fraction=1, shuffle=True, seed=0)], " ")

    return made(f"vpc-shuffled-{records}.log", make)


def vpc_spread(records, column):
    """Rejected SYNs with a million distinct values of `srcaddr` or `dstaddr`."""

    def make(path):
        number = pl.int_range(pl.len()) % 1_000_000
        spread = pl.format("{}.{}.{}.7", 11 + number // 65536, number // 256 % 256, number % 256)
        fixed = {"srcaddr": pl.lit("10.0.1.1"), "dstaddr": pl.lit("10.0.1.1"), column: spread}
        probe = {"dstport": 443, "srcport": 40000, "protocol": 6, "packets": 1, "bytes": 44, "action": pl.lit("REJECT")}
        _write_text(path, [pl.concat(vpc_tables(records)).with_columns(**fixed, **probe)], " ")

    return made(f"vpc-many-{column}-{records}.log", make)


def vpc_parquet(records):
    def make(path):
        pl.concat(vpc_tables(records)).rename(lambda name: name.replace("-", "_")).write_parquet(path)

    return made(f"vpc-{records}.parquet", make)


def vpc_small_files(records, files=2000):
    def make(path):
        path.mkdir()
        for number, part in enumerate(pl.concat(vpc_tables(records)).iter_slices(records // files)):
            (path / f"{number:04}.log.gz").write_bytes(gzip.compress(part.write_csv(separator=" ").encode(), 6))

    return made(f"vpc-{records}-in-{files}", make)


def zeek_text(records):
    def make(path):
        files = sorted((data_folder() / "flows/rita-cloud-vm").glob("2*/*.gz"))
        header = gzip.decompress(files[0].read_bytes()).decode().splitlines(keepends=True)[:8]
        names = header[6].split()[1:]
        options = {"separator": "\t", "comment_prefix": "#", "has_header": False, "infer_schema": False}
        table = pl.concat(pl.read_csv(file, new_columns=names, **options) for file in files)
        copies = (copy for _, copy in _copies(table, ["id.orig_h", "id.resp_h"], records))
        _write_text(path, copies, "\t", "".join(header))

    return made(f"zeek-{records}.log", make)


def vpc_months(tens_of_millions, records=10_000_000):
    """The same instances on later and later days, in zstd files of half a million records."""

    def make(path):
        path.mkdir()
        table = pl.concat(vpc_tables(records))
        for step in range(tens_of_millions):
            later = table.with_columns(pl.col("start", "end") + step * 2 * 86400)
            for number, part in enumerate(later.iter_slices(500_000)):
                text = part.write_csv(separator=" ").encode()
                (path / f"{step:02}-{number:02}.log.zst").write_bytes(zstandard.compress(text, 1))

    return made(f"vpc-{tens_of_millions}-times-{records}", make)
