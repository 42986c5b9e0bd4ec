"""Real torch on the CPU: each host-side cause with its line, a healthy job, and a hang on two Gloo ranks."""

import json
import signal
import sys

import pytest

from tests.jobs.profile.profiling import JOBS, PROFILE, marked_line, start

CAUSES = {
    # First, since it would reuse the memory that the others had freed.
    "slow/memory_growth.py": "memory_growth",
    "slow/data_loading.py": "data_loading",
    "slow/host_sync.py": "host_sync",
    "slow/host_work.py": "host_work",
    "slow/garbage.py": "host_work",
    "slow/checkpoint.py": "checkpoint",
    "slow/recompilation.py": "recompilation",
}
HEALTHY = "healthy/transformer.py"


def test_each_job_gets_its_cause_and_line(tmp_path):
    scripts = [*CAUSES, HEALTHY]
    job = start([sys.executable, "in_one_process.py", *scripts], JOB_SECONDS="4", JOB_STEPS="12", TMPDIR=str(tmp_path))
    printed, errors = job.communicate()
    assert job.returncode == 0, errors
    profiles = dict(zip(scripts, map(json.loads, printed.splitlines()), strict=True))
    first = {
        script: [(finding["cause"], finding["file"], finding["line"]) for finding in profile["findings"][:1]]
        for script, profile in profiles.items()
    }
    expected = {script: [(cause, script, marked_line(JOBS / script, cause))] for script, cause in CAUSES.items()}
    expected[HEALTHY] = []
    assert first == expected, json.dumps([profiles[script] for script in scripts if first[script] != expected[script]])
    assert profiles[HEALTHY]["verdict"] == "healthy"
    assert "gc.freeze()" in profiles["slow/garbage.py"]["findings"][0]["change"]
    assert "num_workers" in profiles["slow/data_loading.py"]["findings"][0]["change"]
    assert "size mismatch" in profiles["slow/recompilation.py"]["findings"][0]["evidence"]
    assert profiles["slow/memory_growth.py"]["findings"][0]["growth"]["time_left_s"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="signals, and the name of the loopback interface")
def test_a_hang_on_two_ranks_is_reported_while_it_lasts_with_both_stacks(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    output = tmp_path / "hang.json"
    with start([*PROFILE, "--hang-after=4", "-o", output, "--", *torchrun, "slow/ranks.py", "hang"]) as job:
        try:
            assert any("The job is left running" in line for line in job.stderr)
            during = json.loads(output.read_bytes())
        finally:
            job.send_signal(signal.SIGTERM)
            job.communicate()
    after = json.loads(output.read_bytes())
    assert (during["exit_status"], after["exit_status"]) == (None, job.returncode)
    sleeping, reducing = (marked_line(JOBS / "slow/ranks.py", mark) for mark in ("hang", "collective"))
    for profile in (during, after):
        hang = profile["findings"][0]
        assert (hang["cause"], hang["rank"], hang["file"], hang["line"]) == ("hang", 1, "slow/ranks.py", sleeping)
        stacks = [(stack["rank"], stack["state"], stack["place"]["line"]) for stack in hang["stacks"]]
        assert stacks == [(0, "collective", reducing), (1, "blocked", sleeping)]
        assert hang["stacks"][0]["frames"][-1]["function"] == "all_reduce"
