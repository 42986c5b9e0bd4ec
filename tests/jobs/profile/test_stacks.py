import json
import sys
import threading
from pathlib import Path

import pytest

from gpuscope.jobs.probe.stacks import StackTable
from gpuscope.jobs.probe.writer import Writer


class Job(threading.Thread):
    """Calls `forward` and `read_back` in turn, and stays in each until it is moved on."""

    def __init__(self):
        super().__init__()
        self.arrived, self.leave, self.stopping = threading.Lock(), threading.Lock(), False
        self.arrived.acquire()
        self.leave.acquire()

    def run(self):
        while not self.stopping:
            self.forward()
            self.read_back()

    def forward(self):
        self.arrived.release()
        self.leave.acquire()

    def read_back(self):
        self.arrived.release()
        self.leave.acquire()

    def move_on(self):
        self.leave.release()
        self.arrived.acquire()


@pytest.fixture
def job():
    job = Job()
    job.start()
    job.arrived.acquire()
    yield job
    job.stopping = True
    while job.is_alive():
        job.leave.release()
        while job.is_alive() and not job.arrived.acquire(timeout=0.01):
            pass


def sample(job, folder, moves):
    """The caller's line and the function that it called, if the job moves on as the first readings begin."""
    writer, left = Writer(str(folder)), iter(range(moves))

    def interrupt(_frame, event, function):
        if event == "c_return" and function is sys._current_frames and next(left, None) is not None:
            job.move_on()

    sys.setprofile(interrupt)
    try:
        number = StackTable(writer).number(job.ident)
    finally:
        sys.setprofile(None)
    if number is None:
        return None
    writer.flush()
    records = [json.loads(line) for line in Path(f"{writer.stem}.jsonl").read_text().splitlines()]
    frames = [record for record in records if record[0] == "frame"]
    caller, called = (frames[at] for at in records[-1][1][-2:])
    return Path(__file__).read_text().splitlines()[caller[4] - 1].strip(), called[3]


@pytest.mark.parametrize(("moves", "function"), [(0, "forward"), (1, "read_back"), (2, "forward")])
def test_a_call_is_never_put_under_the_line_that_the_job_has_moved_on_to(job, tmp_path, moves, function):
    assert sample(job, tmp_path, moves) == (f"self.{function}()", function)


def test_a_job_that_moves_during_every_reading_gives_no_sample(job, tmp_path):
    assert sample(job, tmp_path, 1000) is None
