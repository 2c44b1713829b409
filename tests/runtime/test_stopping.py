"""With the target as its own draft, a round is five tokens, so a test can place a stop in one."""

import pytest

import ssdc
from ssdc_runtime import Generator
from toys import checkpoints, reference

DEPTH = 4
PROMPT = reference.random_prompt(9)


@pytest.fixture(scope="module")
def writer():
    """A model that writes only ASCII letters, one a token."""
    model = checkpoints.random_model(seed=3)
    letters = [
        checkpoints.byte_tokenizer().token_to_id(chr(c)) for c in range(ord("A"), ord("z") + 1)
    ]
    model.lm_head.weight[
        [token for token in range(checkpoints.VOCABULARY) if token not in letters]
    ] = 0
    return model


@pytest.fixture(scope="module")
def bundle(build, writer):
    return build(writer, writer, speculation={"depth": DEPTH})


@pytest.fixture(scope="module")
def generator(bundle):
    return Generator(bundle, threads=1)


PENALTY = {"presence_penalty": 100}  # so that no letter comes twice


@pytest.fixture(params=[{}, {"mode": "ssd", "fallback": "redraft"}], ids=["sd", "ssd"])
def options(request):
    return PENALTY | request.param


@pytest.fixture(scope="module")
def whole(generator, writer):
    result = generator.generate(PROMPT, max_tokens=16, **PENALTY)
    assert result.tokens == reference.penalised_greedy(writer, PROMPT, 16, PENALTY)
    assert len(set(result.text)) == 16
    return result


def assert_counts(result, tokens):
    """The first token is the prompt's. A round is then DEPTH accepted, and one more."""
    assert sum(result.stats.accepted_by_depth) == result.stats.accepted
    rounds, rest = divmod(tokens - 1, DEPTH + 1)
    assert (result.stats.rounds, result.stats.accepted) == (
        rounds + bool(rest),
        rounds * DEPTH + rest,
    )


@pytest.mark.parametrize("index", range(2 * DEPTH + 3))
def test_an_end_token_at_each_offset(options, bundle, whole, tmp_path, index):
    generator = Generator(
        checkpoints.edited_bundle(bundle, tmp_path, end_tokens=[whole.tokens[index]])
    )
    stream = generator.stream(PROMPT, **options)
    assert "".join(stream) == whole.text[:index]
    result = stream.result()
    assert (result.tokens, result.text) == (whole.tokens[: index + 1], whole.text[:index])
    assert result.finish_reason == "stop"
    assert_counts(result, index + 1)


def test_a_second_end_token_in_the_generation_config(options, writer, whole, tmp_path):
    recipe = checkpoints.write_recipe(tmp_path, writer, writer)
    checkpoints.edit_json(tmp_path / "target/config.json", eos_token_id=257)
    checkpoints.edit_json(
        tmp_path / "target/generation_config.json", eos_token_id=[257, whole.tokens[7]]
    )
    result = Generator(ssdc.build(recipe, tmp_path / "bundle")).generate(PROMPT, **options)
    assert (result.tokens, result.finish_reason) == (whole.tokens[:8], "stop")


@pytest.mark.parametrize("limit", range(1, 2 * DEPTH + 4))
def test_max_tokens_is_exact(options, generator, whole, limit):
    result = generator.generate(PROMPT, max_tokens=limit, **options)
    assert (result.tokens, result.finish_reason) == (whole.tokens[:limit], "length")
    assert result.stats.accepted == result.stats.drafted


@pytest.mark.parametrize(("limit", "reason"), [(3, "length"), (4, "stop"), (5, "stop")])
def test_the_earlier_of_a_stop_and_the_limit_wins(
    options, bundle, generator, whole, tmp_path, limit, reason
):
    ending = Generator(checkpoints.edited_bundle(bundle, tmp_path, end_tokens=[whole.tokens[3]]))
    for result in (
        ending.generate(PROMPT, max_tokens=limit, **options),
        generator.generate(PROMPT, max_tokens=limit, stop=[whole.text[3]], **options),
    ):
        assert (result.tokens, result.text) == (whole.tokens[: min(limit, 4)], whole.text[:3])
        assert result.finish_reason == reason


@pytest.mark.parametrize("length", [1, 3, 7])
@pytest.mark.parametrize("start", range(9))
def test_a_stop_string_within_or_across_rounds(options, generator, whole, start, length):
    stream = generator.stream(PROMPT, stop=["?", whole.text[start : start + length]], **options)
    assert "".join(stream) == whole.text[:start]
    result = stream.result()
    assert (result.text, result.tokens) == (whole.text[:start], whole.tokens[: start + length])
    assert result.finish_reason == "stop"
    assert_counts(result, start + length)


def test_the_beginning_of_a_stop_string_is_released_at_the_end(options, generator, whole):
    stream = generator.stream(PROMPT, max_tokens=6, stop=whole.text[4:6] + "?", **options)
    assert list(stream) == [whole.text[0], whole.text[1:6]]
    assert stream.result().finish_reason == "length"
