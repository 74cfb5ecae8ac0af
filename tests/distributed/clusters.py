"""Starts real processes on 127.0.0.1 that run a script of this folder as one cluster."""

import contextlib
import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
TIME_LIMIT = 900  # Seconds. Only a hang comes near it.


def addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]


class Cluster(contextlib.AbstractContextManager):
    """Each task runs `script folder *arguments`. `jobs` gives the number of tasks by job."""

    def __init__(self, jobs, script, folder, *arguments):
        self.folder, self.processes = folder, {}
        free = iter(addresses(sum(jobs.values())))
        spec = {job: [next(free) for _ in range(count)] for job, count in jobs.items()}
        for job, index in ((name, i) for name in jobs for i in range(jobs[name])):
            config = {"cluster": spec, "task": {"type": job, "index": index}}
            with open(folder / f"{job}{index}.log", "w") as log:
                self.processes[f"{job}{index}"] = subprocess.Popen(
                    [sys.executable, HERE / script, folder, *arguments],
                    env={
                        **os.environ,
                        "TF_CONFIG": json.dumps(config),
                        "TF_NUM_INTRAOP_THREADS": "1",
                    },
                    stdout=log,
                    stderr=subprocess.STDOUT,
                )

    def __exit__(self, *error):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def log(self, task):
        return (self.folder / f"{task}.log").read_text()

    def wait(self, task):
        return self.processes[task].wait(TIME_LIMIT)

    def results(self, task):
        assert self.wait(task) == 0, self.log(task)[-4000:]
        return pickle.loads((self.folder / f"{task}.results").read_bytes())


def own_task():
    return "{type}{index}".format(**json.loads(os.environ["TF_CONFIG"])["task"])


def report(folder, results):
    Path(folder, f"{own_task()}.results").write_bytes(pickle.dumps(results))
