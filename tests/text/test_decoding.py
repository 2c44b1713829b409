"""Seeded properties of incremental decoding. Tests in this folder need no transformers."""

import copy
import random

import pytest

from ssdc_runtime import Generator, Logprobs
from ssdc_runtime.server.logprobs import Aligner
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.spelling import Spelling
from ssdc_runtime.text.tokenizer import ChatTokens
from toys import vocabularies

WORDS = [" a", "b", " ", "  ", ".", "\n", "é", "語", "語語", "🙂", "🙂.", "\ufffd", "</s>"]


@pytest.fixture(params=[vocabularies.byte_level, vocabularies.byte_fallback])
def tokenizer(request, tmp_path):
    return vocabularies.load(tmp_path, request.param())


def words(chance, most):
    return "".join(chance.choices(WORDS, k=chance.randint(1, most)))


def any_tokens(chance, tokenizer):
    """Text, text that is cut short, stray bytes, special tokens and ids past the vocabulary."""
    tokens = []
    for _ in range(chance.randint(1, 4)):
        part = tokenizer.encode(words(chance, 4))
        stray = [chance.randrange(340) for _ in range(chance.choice([1, 2, 40]))]
        tokens += chance.choice([part, part, part[1:], part[:-1], stray, stray[:1] * 40])
    return tokens


def streamed(answer, tokens, chance):
    """The pieces, and how many tokens were read. Work on a copy is thrown away, as by Ctrl-C."""
    pieces, count = [], 0
    for count, token in enumerate(tokens, 1):  # noqa: B007
        abandoned = copy.copy(answer)
        abandoned.add(chance.randrange(256))
        abandoned.take()
        answer.add(token)
        if answer.stopped:
            break
        if chance.random() < 0.7:
            pieces.append(answer.take())
    answer.finish()
    return [*pieces, answer.take()], count


def test_the_prompt_and_the_pieces_are_the_decoding_of_all_the_ids(tokenizer):
    chance, compared = random.Random(0), 0
    for _ in range(400):
        prompt = tokenizer.encode(words(chance, 5) + "</s>" * chance.choice([0, 0, 6]))
        tokens = any_tokens(chance, tokenizer)
        before, whole = tokenizer.decode(prompt), tokenizer.decode(prompt + tokens)
        answer = tokenizer.answer(prompt)
        text = "".join(streamed(answer, tokens, chance)[0])
        assert text == answer.text
        if whole.startswith(before):  # a bad byte may spoil the run of bytes that ends the prompt
            assert before + text == whole
            compared += 1
        else:
            assert whole.endswith(text)
    assert compared > 300


def test_the_pieces_of_a_chat_are_the_decoding_of_its_answer(tokenizer):
    chance, prompt = random.Random(1), ChatTokens(tokenizer.encode("a"))
    for _ in range(200):
        tokens = any_tokens(chance, tokenizer)
        pieces, _ = streamed(tokenizer.answer(prompt), tokens, chance)
        assert "".join(pieces) == tokenizer.decode(tokens)


@pytest.mark.parametrize("ending", ["🙂.", "🙂🙂.", "語\n", "🙂" * 20, "b" + "</s>" * 9])
def test_an_answer_keeps_its_first_space(tokenizer, ending):
    answer = tokenizer.answer(tokenizer.encode(f"a {ending}"))
    assert "".join(streamed(answer, tokenizer.encode(" a"), random.Random(0))[0]) == " a"


def test_a_character_that_a_prompt_of_ids_begins_is_in_the_answer(tokenizer):
    tokens = tokenizer.encode("b語🙂 a")
    answer = tokenizer.answer(tokens[:-3])
    assert "".join(streamed(answer, tokens[-3:], random.Random(0))[0]).endswith("🙂 a")


def test_the_text_ends_before_the_first_stop_string_and_at_the_token_that_completes_it(tokenizer):
    chance, plain = random.Random(2), [word for word in WORDS if word not in ("\ufffd", "</s>")]
    for _ in range(300):
        stops = ["".join(chance.choices(plain, k=chance.randint(1, 2))) for _ in range(3)]
        tokens = tokenizer.encode("".join(chance.choices(plain, k=12)))
        texts = [tokenizer.decode(tokens[:count]) for count in range(1, len(tokens) + 1)]
        text = next((text for text in texts if any(stop in text for stop in stops)), None)
        pieces, count = streamed(tokenizer.answer(ChatTokens(), stops), tokens, chance)
        if text is None:
            assert ("".join(pieces), count) == (texts[-1], len(tokens))
        else:
            end = min(text.index(stop) for stop in stops if stop in text)
            assert ("".join(pieces), count) == (text[:end], texts.index(text) + 1)


def offsets(tokenizer, prompt, tokens):
    answer, aligner = (
        tokenizer.answer(prompt),
        Aligner(Spelling(tokenizer), tokenizer.answer(prompt)),
    )
    placed = []
    for token in tokens:
        answer.add(token)
        placed += aligner.advance(answer.take(), [Logprobs(token, 0, [])], None)
    answer.finish()
    placed += aligner.advance(answer.take(), [], "length")
    assert [score.token for _, score in placed] == tokens
    return [offset for offset, _ in placed], answer.text


def test_a_tokens_offset_is_that_of_the_character_that_holds_its_first_byte(tokenizer):
    chance, spelling = random.Random(3), Spelling(tokenizer)
    for _ in range(200):
        prompt = tokenizer.encode("a" + words(chance, 3))
        tokens = tokenizer.encode(words(chance, 8).replace("</s>", "b"))
        found, text = offsets(tokenizer, prompt, tokens)
        owners = [index for index, letter in enumerate(text) for _ in letter.encode()]
        sizes = [len(spelling.bytes_of(token)) for token in tokens]
        assert found == [owners[sum(sizes[:index])] for index in range(len(tokens))]


def test_offsets_stay_in_order_and_within_the_text_for_any_ids(tokenizer):
    chance = random.Random(4)
    for _ in range(200):
        tokens = [n for n in any_tokens(chance, tokenizer) if tokenizer.decode([n, n])]
        found, text = offsets(tokenizer, tokenizer.encode("a."), tokens)
        assert found == sorted(found)
        assert all(0 <= offset < len(text) for offset in found)


@pytest.mark.parametrize("text", ["a b", "語", "\ufffd", "</s>", " "])
def test_the_ids_that_are_decoded_grow_no_faster_than_the_answer(tokenizer, text):
    def work(repeats):
        counts = []

        def decode(tokens):
            counts.append(len(tokens))
            return tokenizer.decode(tokens)

        answer = Answer(decode, ["never"], (), tokenizer.vocabulary.byte_tokens)
        for token in tokenizer.encode(text) * repeats:
            answer.add(token)
        return sum(counts)

    assert work(600) < 12 * work(60)


def test_a_bundle_answers_text_and_chats(tmp_path):
    generator = Generator(vocabularies.released_bundle(tmp_path), threads=1)
    for prompt in ("Hi 🙂.", [{"role": "user", "content": "Hi </s>"}]):
        result = generator.generate(prompt, max_tokens=12, stop="<pad>")
        assert result.text == generator.tokenizer.decode(result.tokens)
