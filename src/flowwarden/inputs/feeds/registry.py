"""The feed for each kind of source."""

import os

from flowwarden.inputs.feeds.feed import Feed, FeedContext
from flowwarden.inputs.feeds.files import FilesFeed
from flowwarden.inputs.feeds.standard_input import StandardInputFeed


def open_feed(source: str, context: FeedContext) -> Feed:
    if source.startswith("iface:"):
        from flowwarden.inputs.feeds.interface import InterfaceFeed

        return InterfaceFeed(source, context)
    if source == "-":
        return StandardInputFeed(source, context)
    # Positions are kept under the name, which must not depend on the working folder.
    return FilesFeed(source if source.startswith("s3://") else os.path.abspath(source), context)  # noqa: PTH100
