from pathlib import Path
from typing import Annotated

from flowwarden.cli import shared
from flowwarden.cli.shared import option


def baseline(
    inputs: shared.Inputs,
    output: Annotated[Path, option("-o", "--output", help="The model file to write.", metavar="MODEL")],
    local: shared.Local = None,
    alert_budget: Annotated[
        float, option(help="False alerts to allow for each host and day.", metavar="N", min=0.001, max=12)
    ] = 0.5,
    input_format: shared.InputFormat = None,
    log_format: shared.LogFormat = None,
    since: shared.Since = None,
    until: shared.Until = None,
    spark: shared.Spark = None,
    config: shared.ConfigFile = None,
) -> None:
    """Learn what is normal for each local host, without labels."""
    from flowwarden.files import written_whole
    from flowwarden.model.wording import counted, duration
    from flowwarden.run.analysis import Analysis
    from flowwarden.run.batch import ingest, on_cluster

    settings = shared.configure(config, local, format=input_format, log_format=log_format, since=since, until=until)
    with written_whole(output) as draft, on_cluster(spark) as cluster:
        store, stats = ingest(analysis := Analysis(settings), inputs, cluster)
        shared.tell_ingest_summary(stats)
        sites = analysis.sites(store)
        shared.tell(f"Local networks: {analysis.local_networks(sites).description}.")
        model = analysis.learn_baseline(store, sites, alert_budget)
        model.save(draft)
    hosts, services = (len(model.frames[name]) for name in ("hosts", "services"))
    learned = f"{counted(hosts, 'host')} and {counted(services, 'service')} from {duration(3600 * model.hours_seen)}"
    shared.tell(f"Learned {learned}; wrote {output}.")
    shared.finish(stats)
