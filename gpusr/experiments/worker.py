"""A local worker process does the runs that arrive on a socket, and dies with its parent."""

import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from gpusr.backends.processes import exit_with_parent


def serve(connection: Connection) -> None:
    exit_with_parent()
    from gpusr.experiments.trial import attempt

    with suppress(EOFError, OSError):
        while True:
            connection.send(attempt(*connection.recv()))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
