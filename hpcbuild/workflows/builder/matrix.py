"""Distributes the builds of a matrix among several builders."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from hpcbuild.util import process

Worker = TypeVar("Worker")
Result = TypeVar("Result")


def distribute(tasks: Sequence[Callable[[Worker], Result]], workers: Sequence[Worker]) -> list[Result]:
    """Each worker runs one task at a time, so that its later tasks find the shared stages in its cache."""
    if len(workers) == 1:
        return [task(workers[0]) for task in tasks]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Callable[[Worker], Result]) -> Result:
        worker = idle.get()
        try:
            return task(worker)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            return list(pool.map(run, tasks))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            process.terminate_all()
            raise
