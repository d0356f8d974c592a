"""Starts a private cluster whose helper processes get no CPU for a time, as on a busy machine."""

import sys
import threading
import time
from contextlib import suppress

import psutil

from swarmlog.actors.hosts.ray.cluster import connect
from tests.actors.cluster.probe import report, turn


def hold_up_the_agents(seconds):
    """The raylet waits for its two agents before it tells the head of its node."""
    held = set()
    while len(held) < 2:
        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if each.parent().name() == "raylet" and "agent" in " ".join(each.cmdline()[:3]):
                    each.suspend()
                    held.add(each)
        time.sleep(0.02)
    time.sleep(seconds)
    for each in held:
        with suppress(psutil.Error):
            each.resume()


if __name__ == "__main__":
    holding = threading.Thread(target=hold_up_the_agents, args=[float(sys.argv[1])], daemon=True)
    holding.start()
    connect()
    holding.join()  # By now a raylet that waited for its agents would have ended.
    report(found=turn())
