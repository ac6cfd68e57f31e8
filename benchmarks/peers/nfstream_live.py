"""NFStream on an interface. At SIGUSR1 it prints the packets in the flows that it has given."""

import os
import signal
import sys

from nfstream import NFStreamer

if __name__ == "__main__":
    packets = 0

    def finish(*details):
        print(packets, flush=True)
        os.killpg(0, signal.SIGKILL)

    os.setpgrp()
    signal.signal(signal.SIGUSR1, finish)
    print("Watching", file=sys.stderr, flush=True)
    for flow in NFStreamer(
        source=sys.argv[1], statistical_analysis=True, n_dissections=0, idle_timeout=2, active_timeout=5
    ):
        packets += flow.bidirectional_packets
