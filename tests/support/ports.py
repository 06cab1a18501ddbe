"""Ports on loopback for the servers that tests start."""

import socket


class ReservedPort:
    """
    A port that is bound but does not listen, for as long as this object lives. The kernel gives it
    to no other socket that asks for any port, and a server with SO_REUSEADDR can still take it.
    """

    def __init__(self):
        self.holder = socket.socket()
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.holder.bind(("127.0.0.1", 0))
        self.number = self.holder.getsockname()[1]
