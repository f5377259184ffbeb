from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import datasets, harness, report
from benchmarks.lineup import RELEASE
from benchmarks.sizes import calls_of, fit_of
from benchmarks.spec import Contender, Limit, Ratio, Result, Workload
from benchmarks.workloads import WORKLOADS
from tinygrad_ann import data


def judge(target, **row):
    (verdict,) = report.verdicts(Workload("", {}, [target]), {"": row})
    return verdict["against"], verdict["result"], verdict["verdict"]


@pytest.mark.parametrize(
    ("ours", "result", "verdict"),
    [
        (Result(seconds=[1, 100, 1], check=0.97), "4.00×", "goal met"),
        (Result(seconds=[2], check=0.97), "2.00×", "floor met"),
        (Result(seconds=[2.67], check=0.97), "1.50×", "**below floor**"),
        (Result(seconds=[8], check=0.97), "0.50×", "**below floor**"),
        (Result(seconds=[1], check=0.5), "4.00×", "**results differ**"),
    ],
)
def test_a_ratio_is_of_medians_against_the_fastest_peer(ours, result, verdict):
    peers = {"slow": Result(seconds=[9], check=0.97), "fast": Result(seconds=[4], check=0.97)}
    target = Ratio("ours", "slow|fast", floor=1.5, goal=3)
    assert judge(target, ours=ours, **peers) == ("fast", result, verdict)


def test_a_failed_peer_gives_no_ratio():
    row = {"ours": Result(seconds=[1]), "slow": Result(seconds=[9]), "fast": Result(error="no")}
    assert judge(Ratio("ours", "slow|fast", 1), **row)[1:] == ("", "**failed**")


def test_a_limit_leaves_out_the_baseline():
    row = {"ours": Result(seconds=[0.12]), "numpy": Result(seconds=[0.1])}
    assert judge(Limit("ours", 0.05, "numpy", goal=0), **row)[1:] == ("20 ms more", "floor met")
    assert judge(Limit("numpy", 0.05, "ours", goal=0), **row)[1:] == ("20 ms less", "goal met")
    assert judge(Limit("ours", 0.05), **row)[1:] == ("120 ms", "**below floor**")


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_target_applies_to_some_case_and_contender(name):
    workload = WORKLOADS[name]
    row = dict.fromkeys(workload.contenders, Result(seconds=[1], memory=[1]))
    for target in workload.targets:
        alone = replace(workload, targets=[target])
        assert report.verdicts(alone, dict.fromkeys(workload.cases, row)), target


def test_judging_a_contender_selects_only_what_its_floors_need():
    needed = WORKLOADS["mnist"].needed_to_judge
    assert needed("ours") == {"ours", "torch-1", "torch-all", "jax-jit", "jax-scan"}
    assert needed("eager") == {"eager", "released"}
    assert needed("limit") == set()


@pytest.mark.parametrize("steps", [10, 500, 3000, 10_000])
def test_a_fit_has_the_steps_that_its_name_says(steps):
    case = fit_of("table", steps)
    assert case["epochs"] * case["rows"] == steps * case["batch_size"]


@pytest.mark.slow
def test_the_peers_read_the_same_mnist():
    for ours, theirs in zip(data.mnist()[1], datasets.mnist("t10k"), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-6, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("timed", ["steady", "first"])
def test_contenders_that_fail_do_not_stop_the_others(timed):
    contenders = {
        "missing": Contender("no_such_library"),
        "crash": Contender("our_engine", environment={"PYTHONMALLOC": "none such"}),
        "ours": Contender("our_engine", {"rows": 3, "indexed": True}, busy_core=True),
    }
    row = harness.measure(Workload("", contenders, [], "row_loop", timed=timed, rounds=2))[""]
    assert "no_such_library" in row["missing"].error
    assert row["crash"].error == "exit status 1"
    assert (len(row["ours"].seconds), row["ours"].check) == (2, 2)


def printed(source, contender):
    with harness.python("-c", source, environment=harness.environment_of(contender)) as process:
        return process.stdout.read().strip()


@pytest.mark.slow
@pytest.mark.parametrize("commit", [None, RELEASE])
def test_a_contender_runs_the_source_of_its_commit(commit):
    path = printed("import tinygrad_ann as tg; print(tg.__file__)", Contender("", commit=commit))
    assert Path(path).parents[1] == Path(harness.source_at(commit).name if commit else harness.ROOT)


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["torch", "jax", "sklearn", "autograd", "micrograd"])
def test_a_peer_imports_nothing_of_ours(peer):
    pytest.importorskip(peer)
    source = f"import sys, benchmarks.worker, benchmarks.contenders.with_{peer}\n"
    assert printed(source + "print('tinygrad_ann' in sys.modules)", Contender("")) == "False"


@pytest.mark.slow
def test_every_library_trains_the_same_models():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    contenders = {name: WORKLOADS["table"].contenders[name] for name in ("torch-1", "jax-jit")}
    contenders["eager"] = Contender("ours", {"compile": False})
    cases = {name: calls_of(name, 2) for name in ("narrow", "gpt", "gru", "lstm", "cnn")}
    for case, row in harness.measure(
        Workload("", contenders, [], "steps", cases, rounds=1)
    ).items():
        for name, result in row.items():
            assert result.error is None
            assert result.check == pytest.approx(row["torch-1"].check, rel=2e-4), (case, name)
