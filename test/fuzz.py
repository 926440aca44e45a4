"""Fuzzes one of our parsers under atheris: `fuzz.py PARSER SECONDS FOLDER`. `make fuzz` runs them all.

A finding is an exception that is no refusal, a warning, an input that takes 5 s, or a process of 1 GiB. It is saved in
the folder, beside the inputs from which the next run goes on.
"""

import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["thrust_rl_ros"]):
    from support.parsers import PARSERS


def main(name, seconds, folder):
    samples, parse = PARSERS[name]
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples()):
        (corpus / f"sample{number}").write_bytes(sample)
    warnings.simplefilter("error")
    limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=32768"]
    atheris.Setup(
        [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", *limits],
        lambda data: parse(data, corpus.with_suffix(".bag")),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
