"""What the target alone would do, one token at a time, by transformers."""

import random

import numpy as np
import scipy.stats
import torch
import transformers


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(256), k=length)


def logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float().numpy()


def greedy(model, prompt, count, **settings):
    tokens = torch.tensor([prompt])
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=count,
        do_sample=False,
        **settings,
    )
    return output[0, len(prompt) :].tolist()


def process(scores, prompt, output, options):
    """The next token's probabilities, with transformers' own processors where it has them."""
    history, scores = torch.tensor([prompt + output]), torch.tensor(scores)[None].double()
    repetition = float(options.get("repetition_penalty", 1))
    scores = transformers.RepetitionPenaltyLogitsProcessor(repetition)(history, scores)
    for token in set(output):
        scores[0, token] -= options.get("presence_penalty", 0)
        scores[0, token] -= options.get("frequency_penalty", 0) * output.count(token)
    for name, warper in {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }.items():
        if name in options:
            scores = warper(options[name])(history, scores)
    return scores.softmax(-1)[0].numpy()


def penalised_greedy(model, prompt, count, options):
    output = []
    for _ in range(count):
        output.append(
            int(process(logits(model, prompt + output)[-1], prompt, output, options).argmax())
        )
    return output


def sequence_probabilities(model, prompt, length, options, least):
    """The exact probability of each sequence that has at least `least`."""
    sequences = {(): 1.0}
    for _ in range(length):
        with torch.no_grad():
            batch = torch.tensor([prompt + list(sequence) for sequence in sequences])
            rows = model(batch).logits[:, -1].numpy()
        sequences = {
            (*sequence, token): chance * probability
            for (sequence, chance), row in zip(sequences.items(), rows, strict=True)
            for token, probability in enumerate(process(row, prompt, list(sequence), options))
            if chance * probability >= least
        }
    return sequences


def chi_square(samples, probabilities):
    """The p-value. Outcomes that are not listed share one cell."""
    observed = [samples.count(outcome) for outcome in probabilities]
    expected = [len(samples) * float(probability) for probability in probabilities.values()]
    assert len(expected) >= 8, "too few likely outcomes for the test to mean anything"
    observed.append(len(samples) - sum(observed))
    expected.append(len(samples) - sum(expected))
    if expected[-1] < 5:  # too small for a cell of its own
        observed[-2:], expected[-2:] = [sum(observed[-2:])], [sum(expected[-2:])]
    return scipy.stats.chisquare(observed, expected).pvalue


def mean_kl(reference, other):
    reference, other = (
        torch.tensor(np.asarray(x)).double().log_softmax(-1) for x in (reference, other)
    )
    return float((reference.exp() * (reference - other)).sum(-1).mean())
