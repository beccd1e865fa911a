"""Prints as many free loopback ports as its argument asks for."""

import random
import socket
import sys
from itertools import islice

# Below the ports of outgoing connections, one of which could take a server's while it is down.
PORTS = range(20000, 32000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


print(*islice(filter(is_free, random.sample(PORTS, len(PORTS))), int(sys.argv[1])))
