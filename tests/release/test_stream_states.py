"""A stream's state of any version gives the samples that its own ringload would have given."""

import json
from pathlib import Path

import pytest

from release import streams

FIXTURES = Path(__file__).parents[1] / "fixtures"
FROZEN = [
    pytest.param(
        name, case, id=f"{path.stem} {name}", marks=[pytest.mark.frameworks] * ("Hugging" in name)
    )
    for path in sorted(FIXTURES.glob("streams_v*.json"))
    for name, case in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("name", "frozen"), FROZEN)
def test_the_rest_is_the_same_also_through_a_new_state(tmp_path, name, frozen):
    make, steps, _ = (streams.CASES | streams.CASES_SINCE_2)[name]
    source, states = make(tmp_path), frozen["states"]
    one_serves_all = [states[0]] if states[0]["version"] == 1 else []
    for given in [states, *one_serves_all]:
        first, second = (streams.ranks_of(source, steps, len(states)) for _ in range(2))
        for loader, later, rest in zip(first, second, frozen["rest"], strict=True):
            loader.load_state_dict(given)
            found = streams.run(loader, 1)
            later.load_state_dict(json.loads(json.dumps(loader.state_dict())))
            assert found + streams.run(later, streams.LATER_STEPS - 1) == rest


def test_a_record_that_has_lost_its_last_field_is_refused(tmp_path):
    (loader,) = streams.ranks_of(streams.records(tmp_path), None, 1)
    streams.run(loader, 3)
    state = loader.state_dict()
    state["bookmark"]["stream"].pop()
    with pytest.raises(ValueError, match="The state is damaged"):
        loader.load_state_dict(state)
