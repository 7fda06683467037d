"""Running a job's tasks on threads or on a Dask cluster, a bounded number at a time."""

from __future__ import annotations

import concurrent.futures
import itertools
import os
import queue
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from tensorkit.batch.outcomes import UsageError, usage_errors
from tensorkit.core import checks, threads
from tensorkit.core.runtime import get_backend, use_backend
from tensorkit.core.threads import get_num_threads
from tensorkit.system.extras import require

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_JOBS = 256
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5  # on Windows, Ctrl-C does not end a wait


class Lost(NamedTuple):
    """In place of the result of a task that took down every worker that tried it."""

    cause: str


class SharedSetting:
    """A process-wide setting that the first of several overlapping users applies and the last undoes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._undo = ExitStack()

    @contextmanager
    def held(self, apply: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
        user = object()
        try:
            with self._lock:
                if not self._users:
                    self._undo.enter_context(apply())
                self._users.add(user)
            yield
        finally:
            with self._lock:
                self._users.discard(user)
                if not self._users:
                    self._undo.close()


_thread_count = SharedSetting()


@contextmanager
def _divided_threads(callers: int) -> Iterator[None]:
    own, allowed = threads.settle(), get_num_threads()
    share = max(allowed // callers, 1)
    # A count that is set as the user's choice overrides the threadpoolctl limit that is in force.
    chosen = allowed == own
    try:
        threads.apply_count(share, chosen)
        yield
    finally:
        if threads.settle() == share:  # or the user has set another meanwhile
            threads.apply_count(own, chosen)


def _sharing_cores(callers: int) -> AbstractContextManager[None]:
    """Hold the process's kernels to a share of the cores for as long as any job or task runs."""
    return _thread_count.held(lambda: _divided_threads(callers))


def job_count(jobs: int | None, scheduler: Any) -> int:
    if jobs is not None and scheduler is not None:
        raise UsageError("jobs is for one machine: a cluster's workers have their own numbers of threads")
    with usage_errors():
        return get_num_threads() if jobs is None else checks.integer(jobs, "jobs", 1, MAX_JOBS)


class _OnBackend(Generic[Task, Result]):
    """`work`, under the backend that the job's caller chose. New threads would not inherit it."""

    def __init__(self, work: Callable[[Task], Result]) -> None:
        self.work, self.backend = work, get_backend()

    def __call__(self, task: Task) -> Result:
        with use_backend(self.backend):
            return self.work(task)


def on_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], jobs: int, spare: int
) -> Generator[tuple[Task, Result | Lost], None, None]:
    """Each task and its result, as they finish.

    `spare` more threads are for `work` that waits for the disk, and that itself keeps to `jobs` cores.
    """
    with _sharing_cores(jobs):
        yield from in_parallel(_OnBackend(work), tasks, jobs + spare, ahead=spare)


def in_parallel(
    run: Callable[[Task], Result], tasks: Iterable[Task], count: int, ahead: int = 0
) -> Generator[tuple[Task, Result], None, None]:
    """Each task and its result, from `count` threads, with `ahead` more tasks in the queue.

    Closing the generator drops the queued tasks and waits for those under way.
    """
    waiting = iter(tasks)
    # Ctrl-C can leave a lock of concurrent.futures held for good. These queues are in C, and safe from it.
    to_do: queue.SimpleQueue[tuple[Task] | None] = queue.SimpleQueue()
    done: queue.SimpleQueue[tuple[Task, Result] | BaseException] = queue.SimpleQueue()
    pool: list[threading.Thread] = []
    is_stopping = False

    def serve() -> None:
        while (item := to_do.get()) and not is_stopping:
            try:
                done.put((item[0], run(item[0])))
            except BaseException as error:
                done.put(error)
        to_do.put(None)  # for the next thread

    def submit(most: int) -> int:
        taken = list(itertools.islice(waiting, most))
        for task in taken:
            to_do.put((task,))
            if len(pool) < count:
                pool.append(threading.Thread(target=serve, name="tensorkit-job", daemon=True))
                pool[-1].start()
        return len(taken)

    try:
        running = submit(count + ahead)
        while running:
            try:
                finished = done.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(finished, BaseException):
                raise finished
            yield finished
            del finished  # and its result, before another is made
            running += submit(1) - 1
    finally:
        is_stopping = True
        to_do.put(None)
        for thread in pool:
            if thread.is_alive():
                thread.join()


def _on_worker(work: Callable[[Task], Result], task: Task) -> Result:
    with _sharing_cores(MAX_JOBS):  # Dask runs a task for each core
        return work(task)


@contextmanager
def cluster(scheduler: Any) -> Iterator[Any]:
    """A client for an address, or the caller's own client, which stays open."""
    distributed = require("distributed", "scheduler", "batch")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler:
        raise UsageError(f"scheduler must be an address or a distributed.Client, got {scheduler!r}")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"{scheduler} is not an address such as tcp://host:8786: {error}") from None
    except OSError as error:
        raise ConnectionError(f"no Dask scheduler answers at {scheduler}") from error
    try:
        yield client
    finally:
        client.close()


def on_cluster(
    work: Callable[[Task], Result], tasks: Iterable[Task], client: Any, name: str
) -> Generator[tuple[Task, Result | Lost], None, None]:
    """`on_threads` for a cluster. Dask runs a dead worker's tasks again, so each must be repeatable."""
    distributed = require("distributed", "scheduler", "batch")
    waiting, run = iter(tasks), _OnBackend(work)
    finished = distributed.as_completed(loop=client.loop)
    running: dict[Any, Task] = {}
    try:
        for turn in itertools.count():
            if turn % 64 == 0:  # workers come and go
                slots = sum(client.nthreads().values())
                window = max(3 * slots, 8)
                if not slots:
                    warnings.warn("the cluster has no workers, so the job waits for one", stacklevel=2)
            for task in itertools.islice(waiting, max(window - len(running), 0)):
                future = client.submit(
                    _on_worker, run, task, key=f"tensorkit_{name}-{os.urandom(16).hex()}", pure=False
                )
                running[future] = task
                finished.add(future)
            if not running:
                return
            future = next(finished)
            yield running.pop(future), _result(future, distributed)
    finally:
        for future in running:
            future.release()


def _result(future: Any, distributed: Any) -> Any:
    try:
        return future.result()
    except distributed.KilledWorker:
        return Lost("every worker that tried it died, perhaps for lack of memory")
    except concurrent.futures.CancelledError as error:
        raise ConnectionError("the Dask scheduler went away, or cancelled the job") from error
    except RuntimeError as error:  # how a scheduler says that it cannot import a task's code
        cause = " ".join(str(error).split())
        raise OSError(f"the cluster cannot run the job. Does it have this same tensorkit? {cause}") from error
    finally:
        future.release()
