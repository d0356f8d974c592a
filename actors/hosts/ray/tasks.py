"""Sandboxed runs as Ray tasks. Ray schedules by their limits, and a monitor enforces them."""

import asyncio
import hashlib
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import RayError, TaskCancelledError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from swarmlog.sandbox import dispatch
from swarmlog.sandbox.errors import SandboxBusy, SandboxLost
from swarmlog.sandbox.job import MB, Job, Outcome

_AGAIN_SECONDS = 0.25


def host_sandbox_on_ray() -> None:
    """From now on, each sandboxed run of this process is a Ray task."""
    dispatch.use(run_on_ray)


def _masked(data: bytes, key: bytes) -> bytes:
    """Encrypt or decrypt a job. Ray may spill a large argument to disk, but not the small key."""
    if not key:
        return data
    mask = hashlib.shake_256(key).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


def sandboxed_run(packed: bytes, key: bytes) -> Iterator[Outcome | None]:
    yield None  # It has left Ray's queue.
    stop = threading.Event()
    # Ray cancels by an interrupt. Raised, that would end the task before the run had ended.
    usual = signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        outcome = dispatch.perform(pickle.loads(_masked(packed, key)), stop)
    finally:
        signal.signal(signal.SIGINT, usual)
    yield outcome


_TASK: Any = ray.remote(sandboxed_run)


def _submit(job: Job) -> Any:
    options: dict[str, Any] = {
        "num_cpus": job.limits.cpus,
        "memory": job.limits.memory_mb * MB,
        "max_retries": 0,
    }
    if job.kind in ("shell", "function", "limited"):
        # A command's folder is on this node. Modules may be on the others too.
        node = ray.get_runtime_context().get_node_id()
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, job.kind != "shell")
    key = os.urandom(32) if job.kind in ("interpreted", "code") else b""
    return _TASK.options(**options).remote(_masked(pickle.dumps(job), key), key)


async def run_on_ray(job: Job) -> Outcome:
    task = _submit(job)
    started = False
    try:
        async with asyncio.timeout(dispatch.QUEUE_SECONDS):
            await (await anext(task))
        started = True
        async with asyncio.timeout(job.limits.timeout_ms / 1000 + 2 * dispatch.GRACE_SECONDS):
            outcome: Outcome = await (await anext(task))
        return outcome
    except asyncio.CancelledError:
        await _stop(task)
        raise
    except TimeoutError:
        await _stop(task)
        raise _lost("it did not answer in time") if started else _busy(job) from None
    except (RayError, StopAsyncIteration) as error:
        raise _lost(type(error).__name__) from None


async def _stop(task: Any) -> None:
    ending = asyncio.ensure_future(_cancel(task))
    await dispatch.outlast(ending)
    if not ending.result():
        raise _lost("it did not confirm that it had stopped")


async def _cancel(task: Any) -> bool:
    """Cancel the task, and return whether it is known to have ended."""
    ended = asyncio.wrap_future(task.completed().future())
    for _ in range(int(2 * dispatch.GRACE_SECONDS / _AGAIN_SECONDS)):
        ray.cancel(task)  # Ray can lose one that arrives just as the task starts.
        await asyncio.wait([ended], timeout=_AGAIN_SECONDS)
        if ended.done():
            return isinstance(ended.exception(), TaskCancelledError | None)
    return False


def _lost(why: str) -> SandboxLost:
    return SandboxLost(f"The Ray task that hosted the run was lost ({why}). It is not run again.")


def _busy(job: Job) -> SandboxBusy:
    return SandboxBusy(
        f"Nothing ran: in {dispatch.QUEUE_SECONDS} s, Ray found no room for {job.limits.cpus} CPUs "
        f"and {job.limits.memory_mb} MB. Try again later, lower these limits, or add a node."
    )
