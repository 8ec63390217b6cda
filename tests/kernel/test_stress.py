"""A differential test over every choice at once. A case is drawn from its number alone.

pytest tests/kernel/test_stress.py --cases 100000 --seed 2000
"""

import pytest
from stress import run_cases

SLICES = 8


@pytest.mark.parametrize("part", range(SLICES))
def test_random_cases(request, part):
    option = request.config.option
    run_cases(range(option.seed + part, option.seed + option.cases, SLICES))
