from tests.live.helpers import Project, fills_in

GRIDS = """
[[strategies]]
use = "grid"
name = "plain"
params = { step = 0.002 }

[[strategies]]
use = "grid"
name = "fast"
params = { step = 0.002, compiled = true }
"""


def test_a_compiled_strategy_resumes_and_trades_as_python_does(tmp_path):
    project = Project(tmp_path, rest=GRIDS)
    project.replay("--max-bars", 120)
    project.replay()

    assert len(fills_in(project.out, "fast")) > 10
    assert fills_in(project.out, "fast").equals(fills_in(project.out, "plain"))
    assert project.verify() == 0
