import re

import pytest

from benchmarks import quick, reproduce


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("figures")


def test_every_benchmark_is_tried_or_named_as_left_out():
    tried, all_ = ([job.split()[0] for job in each.JOBS] for each in (quick, reproduce))
    assert sorted([*tried, *quick.LEFT_OUT]) == sorted(set(all_))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("job", quick.JOBS)
def test_a_benchmark_gives_a_table_or_a_picture(job, out, real_data, hub, capsys):
    before = {*out.glob("*.png")}
    quick.run(job, out)
    assert re.search(r"\| 0\.\d+", capsys.readouterr().out) or {*out.glob("*.png")} - before
