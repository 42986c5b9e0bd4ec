"""The probe's thread: it samples the job's stacks, and whether the GPU has work."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys
from _thread import allocate_lock, get_ident, start_new_thread
from time import process_time

from .interval import Interval
from .stacks import StackTable
from .threads import Threads
from .torch_reader import TorchReader
from .writer import Writer, now_us

_SAMPLES_PER_FLUSH, _LONGEST_FLUSH_US = 15, 2_000_000
_TRACE_INTERVAL_US, _DENSE_TRACE_US = 2_000, 2_000_000
_STILL_US, _STILL_INTERVAL_US = 2_000_000, 40_000
"""A process that only waits, such as a launcher, is sampled less often."""
_FORKED_DELAY_S = 0.3
_SUSPENDED_US = 1_000_000
_STOP_TIMEOUT_S = 20.0
_STEP_ON_CIRCLE = 0.6180339887


class Sampler:
    """Its thread is unknown to `threading`, takes no signal, and ends quietly at its first error."""

    def __init__(self, folder: str, *, forked: bool = False) -> None:
        self._writer = Writer(folder)
        self._stacks = StackTable(self._writer)
        self._threads = Threads(get_ident())
        self._torch = TorchReader(self._writer, self._wake)
        self._numbers: dict[int, int] = {}
        self._forked, self._stopping = forked, False
        self._alarm, self._running = allocate_lock(), allocate_lock()
        self._began_us = self._last_us = self._moved_us = now_us()
        self._interval = Interval(self._began_us)
        self._last_stacks: list[tuple[int, int]] = []
        self._trace_began_us = self._collections = 0
        self._cpu_s = process_time()

    def start(self) -> None:
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            # Without the GIL, reading a running thread's frames can crash it.
            self._write_process()
            self._writer.add("note", "free_threaded", "")
            self._writer.flush()
            return
        self._torch.find_torch(on_job_thread=True)
        self._alarm.acquire()
        self._running.acquire()
        # A thread inherits its creator's mask. Blocking later would leave it a moment in which to take a signal.
        has_masks = hasattr(_signal, "pthread_sigmask")
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals()) if has_masks else None
        try:
            start_new_thread(self._run, ())
        except RuntimeError:
            self._running.release()
        finally:
            if has_masks:
                _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """Python kills a thread that outlives it, and killing one inside torch aborts the process."""
        self._stopping = True
        self._wake()
        if self._running.acquire(timeout=_STOP_TIMEOUT_S):
            self._running.release()

    def forget(self) -> None:
        """In a forked child, which has this object but not its thread."""
        self._torch.forget()
        self._threads.restore()

    def _wake(self) -> None:
        try:
            self._alarm.release()
        except RuntimeError:
            return

    def _run(self) -> None:
        try:
            try:
                self._sample_until_stopped()
            except Exception as error:
                self._writer.add("note", "probe_failed", repr(error))
            finally:
                self._threads.restore()
                self._torch.close()
            self._writer.flush()
        except BaseException:
            return
        finally:
            self._running.release()

    def _sample_until_stopped(self) -> None:
        if self._forked:
            # Most forked children are DataLoader workers, or are about to exec.
            self._alarm.acquire(timeout=_FORKED_DELAY_S)
            if self._stopping or _is_loader_worker():
                return
        self._write_process()
        self._update(1.0)
        flushed_us, phase = 0, 0.0
        self._last_us = now_us()
        while not self._stopping:
            usual_us = self._interval.usual_us
            dense = self._torch.tracing and self._last_us - self._trace_began_us < _DENSE_TRACE_US
            # An even interval could fall into step with the job's loop. `random` is the job's, so it is not used.
            phase = (phase + _STEP_ON_CIRCLE) % 1
            is_still = self._last_us - self._moved_us > _STILL_US
            wait_us = int(
                (_TRACE_INTERVAL_US if dense else max(usual_us, _STILL_INTERVAL_US * is_still)) * (0.5 + phase)
            )
            due_us = now_us() + wait_us
            self._alarm.acquire(timeout=wait_us / 1e6)
            if self._stopping:
                break
            self._sample(due_us)
            self._torch.find_torch()
            flushing = self._last_us - flushed_us > min(_SAMPLES_PER_FLUSH * usual_us, _LONGEST_FLUSH_US)
            if flushing:
                if _is_loader_worker():
                    return
                self._update((self._last_us - flushed_us) / 1e6)
                self._writer.flush()
                flushed_us = self._last_us
            if self._torch.steer_trace(may_start=flushing and not self._stopping):
                # Starting or ending a trace holds the job up, and that time is nobody's sample.
                self._last_us = self._trace_began_us = now_us()
        self._torch.update()
        self._writer.add("end")

    def _sample(self, due_us: int) -> None:
        """A sample stands for all the time since the last, so a native call that held the GIL gets its full length."""
        late_us = max(now_us() - due_us, 0)
        busy = self._torch.is_gpu_busy()
        now, cpu_s = now_us(), process_time()
        # A collection here would run the job's finalizers in this thread, and can deadlock in _current_frames.
        collecting = gc.isenabled()
        gc.disable()
        try:
            stacks = [(i, number) for i in self._threads.sampled if (number := self._stacks.number(i)) is not None]
            collections = gc.get_stats()[-1]["collections"]
        finally:
            if collecting:
                gc.enable()
        # No CPU time passes while the process is stopped or the machine sleeps.
        if late_us < _SUSPENDED_US or (cpu_s - self._cpu_s) * 1e6 > late_us / 200:
            state = "null" if busy is None else "true" if busy else "false"
            held, collected = late_us >= self._threads.switch_us, collections != self._collections and late_us > 2000
            common = f"{now},{now - self._last_us},{state},{str(held).lower()},{str(collected).lower()}"
            for ident, stack in stacks:
                self._writer.add_numbers("sample", f"{common},{self._numbers[ident]},{stack}")
        self._interval.add(now, max((stack for _, stack in stacks), default=0))
        if stacks != self._last_stacks:
            self._last_stacks, self._moved_us = stacks, now
        self._last_us, self._cpu_s, self._collections = now, cpu_s, collections

    def _update(self, elapsed_s: float) -> None:
        known = self._threads.update(elapsed_s)
        for ident in self._threads.sampled:
            if ident not in self._numbers:
                self._numbers[ident] = len(self._numbers)
                self._writer.add("thread", ident, *known.get(ident, (os.getpid(), "MainThread")))
        self._torch.update()

    def _write_process(self) -> None:
        self._writer.add("process", os.getpid(), self._began_us, os.getcwd(), os.path.dirname(os.__file__))


def _is_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None
