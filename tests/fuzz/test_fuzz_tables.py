import runpy
from pathlib import Path


def test_awkward_and_damaged_files_give_a_table_or_a_message(tmp_path):
    run_case = runpy.run_path(str(Path(__file__).with_name("fuzz_tables.py")))["run_case"]
    outcomes = [run_case(seed, tmp_path) for seed in [*range(360), 1484]]
    assert 50 < sum(outcomes) < 310
