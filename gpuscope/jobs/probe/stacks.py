"""Numbers the Python stacks of a process, and writes each one once."""

from __future__ import annotations

import sys
from itertools import islice

from .writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

_MOST_REMEMBERED = 50_000
_ATTEMPTS = 3


class StackTable:
    """It never reads a frame's locals, which would keep the job's tensors alive."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._frames: dict[int, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        # Frames are keyed by their code's address, which must not be reused.
        self._code: list[CodeType] = []
        self._frame_count = self._stack_count = 0

    def number(self, thread: int) -> int | None:
        """The stack that a thread has now. None if it has ended, or its stack could not be read whole."""
        if len(self._stacks) + len(self._frames) > _MOST_REMEMBERED:
            self._frames, self._stacks, self._code = {}, {}, []
        for _ in range(_ATTEMPTS):
            if keys := self._read(thread):
                break
        else:
            return None
        stack = tuple(map(self._frames.__getitem__, keys))
        if stack not in self._stacks:
            self._stacks[stack] = self._stack_count
            self._stack_count += 1
            self._writer.add_numbers("stack", str(list(stack[::-1])))
        return self._stacks[stack]

    def _read(self, thread: int) -> list[int]:
        """The keys of its frames, innermost first.

        The job can take the GIL back at any point of the walk. Its callers have then moved on, and would be blamed
        for a call that they never made. They cannot have moved if the innermost frame is still the same one.
        """
        innermost = frame = sys._current_frames().get(thread)
        known, keys, unknown = self._frames, [], {}
        while frame is not None:
            code_id, offset = id(frame.f_code), frame.f_lasti
            key = code_id << 24 | offset + 1
            if key not in known:
                unknown[key] = frame, frame.f_lineno, offset
            keys.append(key)
            frame = frame.f_back
        if sys._current_frames().get(thread) is not innermost:
            return []
        for key, position in unknown.items():
            known[key] = self._write_frame(*position)
        return keys

    def _write_frame(self, frame: FrameType, line: int | None, offset: int) -> int:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        self._code.append(code)
        span = None
        # From Python 3.11, an instruction knows its columns, which tell the calls of one line apart.
        if hasattr(code, "co_positions") and offset >= 0:
            span = next(islice(code.co_positions(), offset // 2, None), None)
        span = None if span is None or None in span else span
        self._writer.add(
            "frame", code.co_filename, module if type(module) is str else "", code.co_name, line or 0, span
        )
        self._frame_count += 1
        return self._frame_count - 1
