"""A made-up language, and requests that the core holds to it."""

import random
from functools import cache

import numpy as np

from ssdc_runtime import _core
from ssdc_runtime.options import apply_options
from toys import reference


@cache
def allowed_after(output):
    """It depends on every token so far. A third of its tokens are forced."""
    chance = random.Random(hash(output))
    return chance.sample(range(256), chance.choice([1, 40, 200]))


class Matcher:
    """A mask function that knows the output only as the core tells it, and checks what it hears."""

    def __init__(self, language=allowed_after):
        self.language, self.output = language, ()

    def __call__(self, kept, tokens, allowed):
        assert kept <= len(self.output)
        self.output = self.output[:kept]
        for token in tokens:
            assert token in self.language(self.output)
            self.output += (token,)
        bits = np.zeros(8 * len(allowed), bool)
        bits[self.language(self.output)] = True
        allowed[:] = np.packbits(bits, bitorder="little").tobytes()


def start(generator, prompt, function=None, **options):
    settings = apply_options(options, generator._model.default_options())
    settings.set_mask(function or Matcher())
    return _core.Session(generator._model, prompt, settings)


def finish(session):
    tokens = []
    while not session.finished:
        tokens += session.step()
    return tokens


def masked(row, output, language=allowed_after):
    scores, allowed = np.full_like(row, -np.inf), language(tuple(output))
    scores[allowed] = row[allowed]
    return scores


def greedy(model, prompt, count):
    output = []
    for _ in range(count):
        output.append(int(masked(reference.logits(model, prompt + output)[-1], output).argmax()))
    return output
