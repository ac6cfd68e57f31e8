"""Hosts in network namespaces of our own: a client with two addresses, a server, and a host behind the server."""

import subprocess
import sys
import uuid
from contextlib import contextmanager

SERVER, GUESSER, BYSTANDER, BEHIND = "198.18.0.1", "198.18.0.66", "198.18.0.7", "198.18.1.2"
SERVER6, GUESSER6 = "2001:db8::1", "2001:db8::66"
# Greets like SSH and echoes. It ends by itself.
_SERVE = """
import socket, socketserver, sys, threading, time
class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"SSH-2.0-test\\r\\n")
        for line in self.rfile:
            self.wfile.write(line)
class Server(socketserver.ThreadingTCPServer):
    address_family, daemon_threads = socket.AF_INET6, True
threading.Thread(target=Server(("::", 22), Greeter).serve_forever, daemon=True).start()
print("ready", file=sys.stderr, flush=True)
time.sleep(180)
"""
_CONNECT = """
import socket, sys
done = 0
try:
    for _ in range(int(sys.argv[3])):
        with socket.create_connection((sys.argv[2], 22), 1, (sys.argv[1], 0)) as peer:
            peer.recv(100), peer.sendall(b"hello\\n"), peer.recv(100)
        done += 1
finally:
    print(done)
"""
# Says for each line of input whether its one connection still answers.
_HOLD = """
import socket, sys
peer = socket.create_connection((sys.argv[2], 22), 1, (sys.argv[1], 0))
peer.recv(100)
print("ready", file=sys.stderr, flush=True)
for line in sys.stdin:
    try:
        peer.sendall(b"hello\\n"), print(bool(peer.recv(100)), flush=True)
    except OSError:
        print(False, flush=True)
"""


class Network:
    def __init__(self, ip):
        self._ip, self._prefix = ip, f"flowwarden-{uuid.uuid4().hex[:8]}"

    def inside(self, host, *arguments):
        return [self._ip, "netns", "exec", f"{self._prefix}-{host}", *map(str, arguments)]

    def run(self, host, *arguments, check=True):
        return subprocess.run(self.inside(host, *arguments), capture_output=True, text=True, check=check, timeout=90)

    def serve(self, host="server"):
        return self.inside(host, sys.executable, "-c", _SERVE)

    def hold(self, source, target=SERVER):
        return self.inside("client", sys.executable, "-c", _HOLD, source, target)

    def connect(self, source, target=SERVER, times=1):
        """How many sessions in a row went through."""
        return int(self.run("client", sys.executable, "-c", _CONNECT, source, target, times, check=False).stdout)


@contextmanager
def made_network(ip):
    network = Network(ip)
    names = {host: network.inside(host)[3] for host in ("client", "server", "behind")}
    steps = {
        "server": [
            f"link add name outer type veth peer name uplink netns {names['client']}",
            f"link add name inner type veth peer name uplink netns {names['behind']}",
            f"address add {SERVER}/24 dev outer", f"address add {SERVER6}/64 dev outer nodad",
            "address add 198.18.1.1/24 dev inner", "link set outer up", "link set inner up", "link set lo up",
        ],
        "client": [
            f"address add {BYSTANDER}/24 dev uplink", f"address add {GUESSER}/24 dev uplink",
            f"address add {GUESSER6}/64 dev uplink nodad", "link set uplink up", f"route add {BEHIND} via {SERVER}",
        ],
        "behind": [f"address add {BEHIND}/24 dev uplink", "link set uplink up", "route add default via 198.18.1.1"],
    }  # fmt: skip
    try:
        for name in names.values():
            subprocess.run([ip, "netns", "add", name], check=True)
        for host, lines in steps.items():
            subprocess.run([ip, "-n", names[host], "-batch", "-"], input="\n".join(lines), text=True, check=True)
        network.run("server", "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        yield network
    finally:
        for name in names.values():
            subprocess.run([ip, "netns", "delete", name], check=False)
