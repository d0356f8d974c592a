"""Simulated processes: an event loop for each, on one thread, under one virtual clock."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

EPOCH = 1_800_000_000.0
_MAX_STEPS_AT_ONE_TIME = 100_000


class Stuck(Exception):
    """The run can go no further, or goes round without time passing."""


class Scheduler:
    """Lets a seeded choice of the ready processes run. Time passes only while none is ready."""

    def __init__(self, random, on_escape):
        self.random, self.on_escape = random, on_escape
        self.now = 0.0
        self.skew = 0.0
        """How far the wall clock has jumped."""
        self.numbers = itertools.count()
        self.timers = []
        self.ready = {}
        self._processes = []

    def time(self):
        return EPOCH + self.now + self.skew

    def monotonic(self):
        return self.now

    def latency(self):
        """Seconds for a message or a query: mostly about a millisecond, and now and then many."""
        return 0.0002 + 0.001 * min(self.random.paretovariate(1.3) - 1, 50)

    def process(self, name):
        self._processes.append(Process(self, name))
        return self._processes[-1]

    def run(self, task):
        steps, outer = 0, asyncio._get_running_loop()
        try:
            while not task.done():
                if ready := [each for each in self.ready if each.is_running()]:
                    self.random.choice(ready).step()
                    if (steps := steps + 1) > _MAX_STEPS_AT_ONE_TIME:
                        raise Stuck(f"{ready[0].name} spins without waiting.")
                elif self.timers:
                    when, _, process, callback = heapq.heappop(self.timers)
                    if not callback.cancelled():
                        self.now, steps = max(self.now, when), 0
                        process.enqueue(callback)
                else:
                    raise Stuck("Every process waits, and no timer is set.")
        finally:
            asyncio._set_running_loop(outer)
        return task.result()

    def close(self):
        """Unwind every task, so that no `finally` is left for the collector to run later."""
        self.on_escape, outer = lambda *_: None, asyncio._get_running_loop()
        for process in self._processes:
            process.unwind()
        asyncio._set_running_loop(outer)


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments = function, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.arguments = None

    def cancelled(self):
        return self.function is None


class _Task(asyncio.Task):
    """A set of tasks has the same order in each run, since the hash is no address."""

    def __init__(self, coroutine, loop, **keywords):
        self._number = next(loop.scheduler.numbers)
        super().__init__(coroutine, loop=loop, **keywords)

    def __hash__(self):
        return self._number


class Process(asyncio.AbstractEventLoop):
    """Once killed it runs nothing more, not even a `finally`."""

    def __init__(self, scheduler, name):
        self.scheduler, self.name = scheduler, name
        self.is_alive = True
        self.freezes = 0
        self.on_death = []
        self._callbacks = deque()
        self._tasks = {}

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            self.scheduler.ready.pop(self, None)
            for callback in self.on_death:
                callback()

    def enqueue(self, callback):
        self._callbacks.append(callback)
        if self.is_alive:
            self.scheduler.ready[self] = None

    def step(self):
        asyncio._set_running_loop(self)
        for _ in range(len(self._callbacks)):
            if not self.is_running():
                return
            callback = self._callbacks.popleft()
            try:
                if callback.function:
                    callback.context.run(callback.function, *callback.arguments)
            except (Exception, SystemExit) as error:
                self.scheduler.on_escape(self, error)
        if not self._callbacks:
            self.scheduler.ready.pop(self, None)

    def unwind(self):
        self.is_alive, self.freezes = True, 0
        for _ in range(100):
            for task in [*self._tasks]:
                task.cancel()
            if not self._callbacks:
                break
            self.step()

    def time(self):
        return self.scheduler.now

    def call_soon(self, callback, *arguments, context=None):
        self.enqueue(handle := _Callback(callback, arguments, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.scheduler.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Callback(callback, arguments, context)
        heapq.heappush(self.scheduler.timers, (when, next(self.scheduler.numbers), self, handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **keywords):
        self._tasks[task := _Task(coroutine, self, **keywords)] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_task_factory(self):
        return _Task

    def run_in_executor(self, executor, function, *arguments):
        async def later():
            await asyncio.sleep(self.scheduler.latency())
            return function(*arguments)

        return self.create_task(later())

    def call_exception_handler(self, context):
        if "exception" in context:
            self.scheduler.on_escape(self, context["exception"])

    def is_running(self):
        return self.is_alive and not self.freezes

    def is_closed(self):
        return False

    def get_debug(self):
        return False
