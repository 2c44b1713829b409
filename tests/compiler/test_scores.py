"""The logit processing graphs, against transformers' processors, at a real vocabulary's size."""

import math

import numpy as np
import onnxruntime
import pytest
import scipy.stats

from ssdc.graphs.builder import INT32, Graph
from ssdc.graphs.limits import TreeLimits
from ssdc.graphs.noise import gumbel
from ssdc.graphs.verify import write_scores
from ssdc_runtime import names
from toys import reference

VOCABULARY = 49152


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    sessions = {}
    for wide in (False, True):
        graph = Graph(f"scores{wide}", tmp_path_factory.mktemp("graphs"))
        write_scores(graph, VOCABULARY, TreeLimits(2, 2, 1), wide=wide)
        sessions[wide] = onnxruntime.InferenceSession(graph.save())

    def process(logits, wide, temperature=1, top_k=0, top_p=1, min_p=0):
        settings = [temperature, 1, top_k, top_p, math.log(min_p) if min_p else -math.inf, 1, 0, 0]
        scores, status = sessions[wide].run(
            None,
            {
                "target.logits": logits[None],
                "verify.settings": np.float32([settings]),
                "verify.counts": np.zeros(VOCABULARY, np.int32),
                "verify.drafted": np.int32([[-1, -1]]),
            },
        )
        weights = np.exp(scores[0].astype(np.float64))
        return weights / (weights.sum() or 1), status.item()

    return process


@pytest.mark.parametrize(
    ("options", "too_wide"),
    [
        ({"temperature": 0.7}, False),
        ({"top_k": 1}, False),
        ({"top_k": 256}, False),
        ({"top_k": 257}, True),
        ({"top_k": 5000}, True),
        ({"top_p": 0.2}, False),
        ({"top_p": 0.97}, True),  # wider than TensorRT's largest TopK
        ({"min_p": 1e-4}, False),
        ({"temperature": 1.3, "top_k": 40, "top_p": 0.9, "min_p": 0.05}, False),
        ({"temperature": 1.3, "top_k": 9000, "top_p": 0.9, "min_p": 1e-5}, True),
    ],
)
def test_filters_keep_what_transformers_keeps(process, options, too_wide):
    for seed in range(3):
        logits = np.random.default_rng(seed).normal(0, 3, VOCABULARY).astype(np.float32)
        expected = reference.process(logits, [0], [], options)
        narrow, wide = process(logits, False, **options), process(logits, True, **options)
        assert narrow[1] == (names.STATUS_TOO_WIDE if too_wide else names.STATUS_OK)
        for probabilities, _ in [wide] if too_wide else [wide, narrow]:
            np.testing.assert_allclose(probabilities, expected, rtol=1e-4)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_one_bad_logit_is_noticed(process, wide, value):
    logits = np.zeros(VOCABULARY, np.float32)
    logits[777] = value
    assert process(logits, wide)[1] == names.STATUS_NOT_FINITE


def test_noise_is_gumbel_and_fair_between_neighbours(tmp_path):
    graph = Graph("noise", tmp_path)
    graph.output(
        "noise", gumbel(graph.input("keys", INT32, ["rows", names.KEY_WORDS]), 16), ["rows", 16]
    )
    keys = np.random.default_rng(0).integers(2**31, size=(100_000, names.KEY_WORDS), dtype=np.int32)
    (noise,) = onnxruntime.InferenceSession(graph.save()).run(None, {"keys": keys})
    assert scipy.stats.kstest(noise.ravel(), "gumbel_r").pvalue > 1e-3
    assert scipy.stats.chisquare(np.bincount(noise.argmax(axis=1))).pvalue > 1e-3
