"""Runs work in processes that are killed at random moments, until one gets through."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

# It forks a child for each line that it is given, so that a kill need not wait for imports.
_SERVER = """
import os, sys, rocstream as rs
exec(sys.argv[1])
work(*sys.stdin.readline().split())
print(flush=True)
for line in sys.stdin:
    if not (pid := os.fork()):
        print(os.getpid(), flush=True)
        work(*line.split())
        os._exit(0)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    sys.stdin.readline()
    print(os.waitpid(pid, 0)[1], flush=True)
"""


class Killer:
    def __init__(self, server, seed):
        self.n_kills, self._server, self._chance = 0, server, random.Random(seed)

    def run(self, *words, after_a_kill=lambda: None):
        server, patience = self._server, 0.02
        while True:
            print(*words, file=server.stdin)
            child = int(server.stdout.readline())
            time.sleep(self._chance.uniform(0, patience))
            os.kill(child, signal.SIGKILL)  # it is not reaped before the next line
            print(file=server.stdin)
            if not (status := int(server.stdout.readline())):
                return
            assert status == signal.SIGKILL
            self.n_kills += 1
            after_a_kill()
            patience *= 1.4  # a slow machine gets through too


@contextmanager
def killer(code, folder, *warm_up, seed=0):
    """`code` defines `work`, which first runs once with the words in `warm_up`, unharmed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", _SERVER, code], cwd=folder, **pipes) as server:
        print(*warm_up, file=server.stdin)
        assert server.stdout.readline()
        yield Killer(server, seed)
