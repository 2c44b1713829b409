import random
import subprocess
import sys

import pytest
import tokenizers
import transformers

import ssdc
from ssdc_runtime import Generator
from ssdc_runtime.text.answer import Answer
from ssdc_runtime.text.chat import ChatTemplate
from toys import checkpoints

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " 你好 </s> 🙂"},
]


def pieces_of(decode, tokens, stops=(), before=()):
    answer, pieces = Answer(decode, stops, before), []
    for token in tokens:
        answer.add(token)
        pieces.append(answer.take())
        if answer.stopped:
            break
    answer.finish()
    return [*pieces, answer.take()]


def sentencepiece_like():
    """Spaces belong to the next word, and rare characters fall back to bytes."""
    names = ["▁", "▁a", "b", "▁word", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(n, -1.0) for n in names], 0, True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    return tokenizer


@pytest.mark.parametrize("tokenizer", [checkpoints.byte_tokenizer(), sentencepiece_like()])
def test_split_characters_are_streamed_whole(tokenizer):
    chance = random.Random(0)
    for _ in range(200):
        text = "".join(chance.choices([" a", "b", " word", " ", "é", "語", "🙂", "\n"], k=10))
        tokens = tokenizer.encode(text).ids
        pieces = pieces_of(tokenizer.decode, tokens)
        assert "".join(pieces) == tokenizer.decode(tokens)
        assert "\ufffd" not in "".join(pieces)


def test_pieces_join_to_the_decoded_answer_even_for_broken_bytes(toy):
    generator = toy("partial", "tree")
    for seed in range(10):
        stream = generator.stream("Hi", max_tokens=60, temperature=2, seed=seed)
        assert (
            "".join(stream)
            == stream.result().text
            == generator.tokenizer.decode(stream.result().tokens)
        )


def test_nothing_of_a_stop_string_is_streamed():
    chance = random.Random(0)
    for _ in range(500):
        text, stop = ("".join(chance.choices("ab語", k=k)) for k in (14, chance.randint(1, 4)))
        tokenizer = checkpoints.byte_tokenizer()
        assert (
            "".join(pieces_of(tokenizer.decode, tokenizer.encode(text).ids, [stop]))
            == text.split(stop)[0]
        )


@pytest.mark.parametrize("template_file", [False, True])
def test_prompts_have_the_ids_that_transformers_gives(target, tmp_path, template_file):
    recipe = checkpoints.write_recipe(tmp_path, target)
    if template_file:
        (tmp_path / "target/chat_template.jinja").write_text(
            "{{ bos_token }}{% generation %}{{ messages | tojson }}{% endgeneration %}"
            "\n  {% if 1 %}\n>{% endif %}"
        )
    ours = Generator(ssdc.build(recipe, tmp_path / "bundle")).tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "target")
    ordinary = [*MESSAGES[:1], {"role": "user", "content": " 你好 <b> </ s> 🙂"}]
    for messages, parse_special in ((MESSAGES, True), (ordinary, True), (ordinary, False)):
        assert (
            ours.encode(messages, parse_special=parse_special)
            == theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        )
    assert ours.encode(MESSAGES).count(257) == ours.encode(ordinary).count(257)
    assert ours.encode(MESSAGES).count(256) == 1
    assert ours.encode(" raw <s> 語") == theirs.encode(" raw <s> 語")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% if", "failed"),
    ],
)
def test_a_failing_template_is_a_value_error(source, message):
    with pytest.raises(ValueError, match=message):
        ChatTemplate(source, {}).render(MESSAGES)


def test_sampling_defaults_come_from_the_generation_config(toy, target, tmp_path):
    recipe = checkpoints.write_recipe(tmp_path, target)
    settings = {"temperature": 0.8, "top_k": 7, "repetition_penalty": 1.2}
    checkpoints.edit_json(tmp_path / "target/generation_config.json", do_sample=True, **settings)
    result = Generator(ssdc.build(recipe, tmp_path / "bundle")).generate(
        "Hi", max_tokens=20, seed=1
    )
    assert (
        result.tokens
        == toy("partial", "tree").generate("Hi", max_tokens=20, seed=1, **settings).tokens
    )


def test_the_runtime_imports_nothing_heavy(toy_bundle):
    program = (
        f"import sys, ssdc_runtime; ssdc_runtime.Generator({str(toy_bundle('partial', 'tree'))!r})"
        ".generate('Hi', max_tokens=3); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "tokenizers" in loaded
    assert not loaded & {"torch", "transformers", "onnx", "onnx_ir", "onnxruntime", "ssdc"}


def test_a_continuation_keeps_its_leading_space():
    tokenizer = sentencepiece_like()
    prompt, answer = tokenizer.encode("ab").ids, tokenizer.encode("word").ids
    assert "".join(pieces_of(tokenizer.decode, answer, before=prompt)) == " word"
    assert "".join(pieces_of(tokenizer.decode, answer)) == "word"


def test_a_stop_string_may_be_a_special_token(toy):
    generator, options = (
        toy("perfect", "chain"),
        {"presence_penalty": 100, "temperature": 9, "seed": 1},
    )
    whole = generator.generate("Hi", **options).tokens
    result = generator.generate("Hi", stop=checkpoints.SPECIAL_TOKENS, **options)
    end = next(index for index, token in enumerate(whole) if token >= 256)
    assert (result.tokens, result.finish_reason) == (whole[: end + 1], "stop")
