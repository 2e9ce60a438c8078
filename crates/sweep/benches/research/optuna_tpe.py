"""Answers the benchmark with Optuna's TPE, one line of JSON for each line that it reads.

`{"start": SEED, "space": [[COUNT, IS_ORDERED], ...]}` begins a search, `"ask"` gets a point, and a number is the
result of the oldest point that has none.
"""

import json
import sys
import warnings
from collections import deque

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution


def distribution(count: int, is_ordered: bool) -> BaseDistribution:
    return IntDistribution(0, count - 1) if is_ordered else CategoricalDistribution(range(count))


def main() -> None:
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, BaseDistribution] = {}
    waiting: deque[optuna.Trial] = deque()
    study = optuna.create_study()
    for request in map(json.loads, sys.stdin):
        reply: list[int] = []
        if isinstance(request, dict):
            sampler = optuna.samplers.TPESampler(seed=request["start"], multivariate=True, constant_liar=True)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            space = {str(index): distribution(*dimension) for index, dimension in enumerate(request["space"])}
            waiting.clear()
        elif request == "ask":
            waiting.append(study.ask(space))
            reply = [waiting[-1].params[name] for name in space]
        else:
            study.tell(waiting.popleft(), request)
        print(json.dumps(reply), flush=True)


main()
