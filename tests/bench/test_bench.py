"""The benchmark's own arithmetic, and one small run of it."""

import json
import subprocess
import sys

import pytest
import torch

from bench import chart, report
from bench.accuracy import Reference, WrongResultError
from bench.results import Measurement, Results, RowResult

TRUTH = torch.linspace(1, 2, 100, dtype=torch.float64)
REFERENCE = Reference([(TRUTH + 1e-3).float(), torch.arange(3)], [TRUTH, torch.arange(3)])


def test_twice_eagers_error_is_allowed():
    share = REFERENCE.check([(TRUTH - 1.9e-3).float(), torch.arange(3)])
    assert share == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([(TRUTH + 2.1e-3).float(), torch.arange(3)], "RMS error"),
        ([(TRUTH * torch.nan).float(), torch.arange(3)], "RMS error"),
        ([TRUTH.float(), torch.tensor([0, 1, 3])], "1 of 3 values differ"),
        ([TRUTH, torch.arange(3)], "not torch.float32"),
        ([TRUTH.float()], "1 outputs"),
    ],
)
def test_wrong_results_are_refused(outputs, message):
    with pytest.raises(WrongResultError, match=message):
        REFERENCE.check(outputs)


def test_only_checked_results_count(tmp_path):
    def right(us):
        return Measurement(us, error_share=0)

    peers = {"slow": right(90), "fast": right(40), "unchecked": Measurement(1)}
    wrong = Measurement(1, problem="wrong values")
    rows = [RowResult("a", right(10), peers), RowResult("b", right(40), peers)]
    Results({"device": "D", "torch": "T"}, [*rows, RowResult("c", wrong, peers)]).save(
        path := tmp_path / "results.json"
    )
    results = Results.load(path)
    assert "c, kiln: wrong values" in report.summary(results)
    assert "geometric mean of 2 of 3 rows: 2.00x" in report.summary(results)
    chart.draw(results, tmp_path / "chart.svg")
    assert "4.00x" in (tmp_path / "chart.svg").read_text()


def test_a_row_is_timed_checked_and_profiled(binaries, pytestconfig, tmp_path):
    command = [sys.executable, "-m", "bench", "detector_filter", "--device=cpu", "--no-peers"]
    command += ["--profile", f"--bin-dir={binaries.folder}", f"--json={tmp_path}/results.json"]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
    (row,) = Results.load(tmp_path / "results.json").rows
    assert row.kiln.valid_us > 0
    assert row.steps


def test_the_sweep_ranks_checked_programs(binaries, pytestconfig, tmp_path):
    command = [sys.executable, "-m", "bench.sweep", "softmax_*/tiny/f32", "--device=cpu"]
    command += [f"--bin-dir={binaries.folder}", f"--json={tmp_path}/found.jsonl"]
    text = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    found = [json.loads(line) for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    found.sort(key=lambda x: -x["kiln"]["execute_us"] / x["floor_us"])
    assert [line.split()[0] for line in text.splitlines()[1:3]] == [x["name"] for x in found]
    assert all(x["kiln"]["error_share"] <= 1 and x["eager_us"] > 0 for x in found)


def test_generation_is_timed_and_checked(binaries, pytestconfig):
    command = [sys.executable, "-m", "bench.generate", "tiny:one_caller,many_callers"]
    command += [f"--bin-dir={binaries.folder}", "--device=cpu", "--no-peers"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert "between tokens: Kiln" in printed
    assert "32 callers" in printed


def test_a_quantized_model_is_timed_beside_its_original(binaries, pytestconfig):
    command = [sys.executable, "-m", "bench.quantized", "--encoder=tiny", "--batch=2"]
    command += [f"--bin-dir={binaries.folder}", "--device=cpu"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert printed.startswith("tiny-int8.pt2: ")
    assert 0 < float(printed.split()[-1].removesuffix("%")) < 5
