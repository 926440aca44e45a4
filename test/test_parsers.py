"""A short, seeded run of what `make fuzz` does."""

import random

import pytest

from support.parsers import PARSERS

SEEDS = {"lowstate": 400, "cdr": 400, "mcap": 60, "ros1": 60, "sqlite": 60}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PARSERS)
def test_changed_bytes_get_no_more_than_a_refusal(name, tmp_path):
    samples, parse = PARSERS[name]
    valid, failures = list(samples()), {}
    for seed in range(SEEDS[name]):
        generator = random.Random(seed)
        data = bytearray(generator.choice(valid))
        for _ in range(generator.randint(1, 4)):
            data[generator.randrange(len(data))] = generator.choice((0, 0x7F, 0xFF, generator.randrange(256)))
        try:
            parse(bytes(data), tmp_path / "changed.bag")
        except Exception as error:
            failures[seed] = repr(error)
    assert failures == {}
