"""Runs a command with a network and processes of its own, so that nothing can get out.

Beside loopback, the network has an interface with a private address and a default route to
nowhere: the one that Ray would pick. Run as a script, this file is the first process inside.
"""

import json
import os
import re
import subprocess
import sys
import time
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import psutil

ADDRESS = "10.213.0.2"
INTERFACE = f"""
link add near type veth peer name far
address add {ADDRESS}/24 dev near
link set near up
link set far up
route add default via 10.213.0.1
"""
ROOT = Path(__file__).parents[3]
_ENDPOINT = re.compile(r'inet_addr\("(.*?)"\)|inet_pton\(AF_INET6, "(.*?)"')


class Run(NamedTuple):
    stdout: str
    stderr: str
    left: list[str]
    """The processes that outlived the command."""
    interface: bool
    """Whether the kernel could give it an interface beside loopback."""
    calls: list[str]
    """If it was traced, the system calls that named an internet address."""

    def beyond_loopback(self):
        return [call for call in self.calls if not all(map(_is_loopback, _addresses(call)))]


def _addresses(call):
    return [ip_address(v4 or v6) for v4, v6 in _ENDPOINT.findall(call)]


def _is_loopback(address):
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def unshare():
    from tests.programs import missing, program

    program("ip", "apt-get install iproute2")
    command = [program("unshare", "apt-get install util-linux")]
    command += ["--net", "--pid", "--mount-proc", "--kill-child"]
    if os.getuid():
        command += ["--map-current-user", "--keep-caps"]  # PostgreSQL will not run as root.
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing("Leave to make namespaces", "sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    return command


def isolated(folder, *arguments, traced=False, timeout=170, shown=False, **environment):
    """Run Python in `folder`, and expect it to succeed. What it prints is kept, or `shown`."""
    from tests.markers import NO_RAY
    from tests.programs import program

    command, trace, outcome = [sys.executable, *arguments], folder / "trace", folder / "outcome"
    if traced:
        strace = [program("strace", "apt-get install strace"), "-f", "--seccomp-bpf", "-qq"]
        calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
        command = [*strace, "-e", calls, "-s", "0", "-o", trace, *command]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAY_") or v == NO_RAY}
    done = subprocess.run(
        [*unshare(), sys.executable, __file__, outcome, *command],
        cwd=folder,
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=not shown,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    lines = trace.read_text().splitlines() if traced else []
    calls = [line for line in lines if _ENDPOINT.search(line)]
    return Run(done.stdout, done.stderr, calls=calls, **json.loads(outcome.read_text()))


def _others():
    found = psutil.process_iter(["status", "cmdline"])
    alive = [each for each in found if each.pid != 1 and each.info["status"] != "zombie"]
    return [" ".join(each.info["cmdline"] or ()) for each in alive]


def _inside(outcome, *command):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    added = subprocess.run(["ip", "-batch", "-"], input=INTERFACE, text=True, capture_output=True)
    child = subprocess.Popen(command)
    while (ended := os.wait())[0] != child.pid:  # Orphans come to the first process.
        pass
    deadline = time.monotonic() + 10
    while (left := _others()) and time.monotonic() < deadline:
        time.sleep(0.05)
    Path(outcome).write_text(json.dumps({"left": left, "interface": added.returncode == 0}))
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(_inside(*sys.argv[1:]))
