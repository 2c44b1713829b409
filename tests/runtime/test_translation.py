"""A draft with another tokenizer."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
from click.testing import CliRunner

import ssdc
from ssdc.checkpoint.pieces import spell_tokens
from ssdc.checkpoint.source import open_source
from ssdc.cli import main
from ssdc.errors import BuildError
from ssdc_runtime import BundleError, Generator, names
from ssdc_runtime.bundle import UNSCORED, read_manifest
from ssdc_runtime.check.comparisons import check
from ssdc_runtime.text.spelling import Spelling
from standins.machine import remove_gpus
from toys import checkpoints, heads, masks, parity, reference, translations, vocabularies
from toys.translations import END, START, WORDS

SAMPLES = 1500
PROMPT = [START, *reference.random_prompt(4), WORDS.index("asbt")]
SHAPES = {"tree": {"speculation": {"depth": 3, "nodes": 8}}, "adaptive": {"slots": 2}}


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    @cache
    def bundle_of(shape):
        folder = tmp_path_factory.mktemp("translated")
        bundle = ssdc.build(translations.write_recipe(folder, **SHAPES[shape]), folder / "bundle")
        models = read_manifest(bundle)["models"]
        models["target"]["parameters"] *= 100  # or the policy would find the draft too dear
        checkpoints.edit_json(bundle / "manifest.json", models=models)
        return bundle

    return bundle_of


def assert_reads_the_same_text(generator, text, opening=()):
    theirs = reference.logits(
        translations.models()[1], [*opening, *translations.in_the_drafts_ids(text)]
    )[-1]
    ours = generator.logits(text, role="draft")[0]
    shared = [*range(256), END]
    np.testing.assert_allclose(
        ours[shared], theirs[translations.in_the_drafts_ids(shared)], atol=1e-4
    )
    assert (np.delete(ours, shared) == UNSCORED).all()


@pytest.mark.parametrize("mode", ["sd", "ssd"])
def test_the_draft_reads_the_text_in_its_own_tokens(bundle_of, mode):
    generator = Generator(bundle_of("tree"), threads=1)
    result = generator.generate(PROMPT, max_tokens=100, mode=mode, ignore_eos=True)
    assert result.stats.accepted > 10
    assert sum(token >= 256 for token in result.tokens) > 2
    text = PROMPT + result.tokens
    for length in range(len(text), 0, -9):  # from the caches that the rounds left
        assert_reads_the_same_text(generator, text[:length])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow_after_first
def test_every_mode_has_one_text_even_where_the_draft_runs_out_of_room(bundle_of, shape):
    generator, long = Generator(bundle_of(shape), threads=1), [WORDS.index("asbt")] * 40 + PROMPT
    generate = partial(generator.generate, ignore_eos=True)  # to the context's end
    for options in ({}, {"temperature": 0.7, "seed": 1, "top_p": 0.9}):
        plain = [generate(prompt, mode="plain", **options).tokens for prompt in (PROMPT, long)]
        if not options:
            assert plain[1] == reference.greedy(translations.models()[0], long, 192 - len(long))
        for mode in ({"mode": "sd"}, {"mode": "ssd"}, {"mode": "ssd", "depth": 2}):
            with ThreadPoolExecutor(2) as pool:
                results = list(pool.map(partial(generate, **mode, **options), (PROMPT, long)))
            assert [result.tokens for result in results] == plain


def test_it_drafts_under_masks(bundle_of):
    generator, options = Generator(bundle_of("tree"), threads=1), {"temperature": 0.8, "seed": 3}
    start = partial(masks.start, generator, PROMPT, max_tokens=30, **options)
    assert masks.finish(start()) == masks.finish(start(mode="plain"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "verify", "mode"),
    [("tree", "rejection", "sd"), ("adaptive", "coupled", "sd"), ("adaptive", "rejection", "ssd")],
)
def test_sampled_text_has_the_targets_distribution(bundle_of, shape, verify, mode):
    generator, options = Generator(bundle_of(shape), threads=1), {"temperature": 0.9, "top_k": 3}
    settings = {"max_tokens": 4, "verify": verify, "mode": mode, "ignore_eos": True, **options}
    prompt = PROMPT[:-1]
    results = [
        generator.generate(prompt, seed=seed, deterministic=True, **settings)
        for seed in range(SAMPLES)
    ]
    assert 0.2 < np.mean([result.stats.accepted for result in results]) < 1.9
    assert any(256 <= token < START for result in results for token in result.tokens[:-1])
    target = translations.models()[0]
    exact = reference.sequence_probabilities(target, prompt, 4, options, 5 / SAMPLES)
    assert reference.chi_square([tuple(result.tokens) for result in results], exact) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "precision"), [("cpu", "int8"), ("cpu", "fp32"), ("tensorrt", "fp16")]
)
def test_the_check_passes_and_a_draft_gets_the_start_that_the_target_lacks(
    tmp_path, monkeypatch, platform, precision
):
    remove_gpus(monkeypatch)
    recipe = translations.write_recipe(
        tmp_path, precision, target_starts=False, platform=platform, **SHAPES["tree"]
    )
    ssdc.build(recipe, tmp_path / "bundle")
    bundle = ssdc.build(recipe, tmp_path / "bundle", force=True)  # it owns all that it wrote
    assert check(bundle).passed
    generator = parity.on_the_cpu(bundle)
    result = generator.generate(PROMPT[1:], max_tokens=60, ignore_eos=True)
    assert result.stats.accepted > 5
    if precision == "fp32":
        assert_reads_the_same_text(generator, PROMPT[1:], opening=[256])


@pytest.mark.slow
def test_a_tiny_context_passes_its_check(tmp_path):
    recipe = translations.write_recipe(tmp_path, context=4, target_starts=False)
    assert check(ssdc.build(recipe, tmp_path / "bundle")).passed


@pytest.mark.parametrize("theirs", [vocabularies.byte_level, vocabularies.byte_fallback])
@pytest.mark.parametrize("own", [vocabularies.byte_level, vocabularies.byte_fallback])
def test_pieces_spell_the_same_bytes_between_kinds_of_tokenizer(tmp_path, theirs, own):
    sides = []
    for name, document in (("target", theirs()), ("draft", own())):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps({"model_type": "llama"}))
        tokenizer = vocabularies.load(tmp_path / name, document)
        size = len(document["model"]["vocab"]) + len(vocabularies.SPECIAL)
        sides.append((open_source(name, tmp_path, None), size, Spelling(tokenizer).bytes_of))
    (target, size, target_bytes), (draft, own_size, own_bytes) = sides
    spelt = spell_tokens(target, size + 5, draft, own_size)  # with padding
    assert all(spelt.pieces)
    assert spelt.equals[size:] == [-1] * 5
    for token in range(size):
        assert b"".join(map(own_bytes, spelt.pieces[token])) == target_bytes(token)
        assert spelt.equals[token] < 0 or own_bytes(spelt.equals[token]) == target_bytes(token)
    assert len({*spelt.equals}) > 256


def test_damaged_pieces_are_refused(bundle_of, tmp_path):
    bundle = shutil.copytree(bundle_of("tree"), tmp_path / "bundle")
    manifest = json.loads((bundle / "manifest.json").read_text())
    del manifest["checksums"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    size = (bundle / names.PIECES).stat().st_size
    (bundle / names.PIECES).write_bytes(random.Random(0).randbytes(size))
    with pytest.raises(BundleError, match=r"draft\.pieces is damaged"):
        Generator(bundle)


def test_a_recipe_must_ask_for_it_and_init_does(tmp_path, monkeypatch):
    recipe = translations.write_recipe(tmp_path)
    checkpoints.edit_section(recipe, "draft", vocabulary="Shared")
    with pytest.raises(BuildError, match=r"different vocabularies.*`vocabulary: translate`"):
        ssdc.plan(recipe, tmp_path / "bundle")
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["init", "./target", "./draft", "-o", "new.yaml"])
    assert "`vocabulary: translate`" in result.stderr
    assert ssdc.plan("new.yaml", platform="cpu")["fits"]


def test_heads_are_refused(tmp_path, target):
    recipe = heads.write_recipe(tmp_path, target, heads.Medusa(target))
    checkpoints.edit_section(recipe, "draft", vocabulary="translate")
    with pytest.raises(BuildError, match="applies to a whole model, and not to medusa heads"):
        ssdc.plan(recipe, tmp_path / "bundle")
