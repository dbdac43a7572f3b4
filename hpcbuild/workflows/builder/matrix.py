"""Shares several jobs among several builders."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from hpcbuild.util import process

Worker = TypeVar("Worker")
Outcome = TypeVar("Outcome")


def share(tasks: Sequence[Callable[[Worker], Outcome]], workers: Sequence[Worker]) -> list[Outcome]:
    """Each worker does one task at a time, so the later ones find the shared stages in its cache."""
    if len(workers) == 1:
        return [task(workers[0]) for task in tasks]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Callable[[Worker], Outcome]) -> Outcome:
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
