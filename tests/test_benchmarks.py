from dataclasses import replace

import pytest

from benchmarks import harness, report
from benchmarks.spec import Contender, Limit, Ratio, Result, Script, Workload
from benchmarks.workloads import WORKLOADS


def judge(target, **row):
    (verdict,) = report.verdicts(Workload("", {}, [target]), {"": row})
    return verdict["against"], verdict["result"], verdict["verdict"]


@pytest.mark.parametrize(
    ("ours", "result", "verdict"),
    [
        (Result(seconds=[1, 100, 1], check=0.97), "4.00×", "goal met"),
        (Result(seconds=[2], check=0.97), "2.00×", "floor met"),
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
    assert judge(Limit("ours", 0.05, "numpy"), **row)[1:] == ("20 ms more", "floor met")
    assert judge(Limit("ours", 0.05), **row)[1:] == ("120 ms", "**below floor**")


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_target_applies_to_some_case_and_contender(name):
    workload = WORKLOADS[name]
    row = dict.fromkeys(workload.contenders, Result(seconds=[1], memory=[1]))
    for target in workload.targets:
        alone = replace(workload, targets=[target])
        assert report.verdicts(alone, dict.fromkeys(workload.cases, row)), target


@pytest.mark.slow
def test_contenders_that_fail_do_not_stop_the_others():
    contenders = {
        "missing": Contender("no_such_library"),
        "crash": Script("raise SystemExit(3)"),
        "ours": Contender("ours", {"rows": 3, "indexed": True}, busy_core=True),
    }
    row = harness.measure(Workload("", contenders, [], task="row_loop"), rounds=2)[""]
    assert "no_such_library" in row["missing"].error
    assert row["crash"].error == "exit status 3"
    assert (len(row["ours"].seconds), row["ours"].check) == (2, 2)
