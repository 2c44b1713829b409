"""What the clients of other servers send by habit."""

import openai
import pytest
import scipy.special

from toys import reference

HI = [{"role": "user", "content": "Hi"}]
END = 257


def test_each_choice_has_the_next_seed_streamed_and_not(served, solo):
    options = {"temperature": 1.0, "max_tokens": 9}
    expected = [solo.generate(HI, seed=7 + n, **options) for n in range(5)]
    whole = served.chat(n=5, seed=7, **options)
    assert [(c.index, c.message.content) for c in whole.choices] == [
        (n, result.text) for n, result in enumerate(expected)
    ]
    assert len({result.text for result in expected}) == 5
    assert whole.usage.prompt_tokens == len(solo.tokenizer.encode(HI))
    assert whole.usage.completion_tokens == sum(len(result.tokens) for result in expected)
    with served.client.chat.completions.stream(
        model="toy", messages=HI, n=5, seed=7, **options
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot.choices
    assert [(c.message.content, c.finish_reason) for c in streamed] == [
        (result.text, result.finish_reason) for result in expected
    ]
    assert served.metrics().items() >= {("requests_total:length", 2), ("free_slots", 2)}


def test_choices_without_a_seed_differ(served):
    choices = served.complete(n=3, temperature=2, extra_body={"ignore_eos": True}).choices
    assert len({choice.text for choice in choices}) == 3


def test_several_prompts_have_their_choices_in_order(served, solo):
    prompts, options = ["One", "Two two", "3"], {"temperature": 1.0, "max_tokens": 5}
    expected = [solo.generate(p, seed=seed, **options).text for p in prompts for seed in (1, 2)]
    for given in (prompts, list(map(solo.tokenizer.encode, prompts))):
        reply = served.complete(given, n=2, seed=1, **options)
        assert [choice.text for choice in reply.choices] == expected
        assert reply.usage.prompt_tokens == 4 + 8 + 2
    with pytest.raises(openai.BadRequestError) as caught:
        served.complete(["One", "x" * 200], stream=True)
    assert (caught.value.param, caught.value.code) == ("prompt[1]", "context_length_exceeded")


def test_many_choices_take_one_place_in_the_queue_and_let_others_in(start, gate, solo):
    served = start(max_queue=1)
    gate.allow(0)
    with served.complete(n=100, max_tokens=1, stream=True):
        served.wait_for({"requests_running": 2, "requests_queued": 0})
        other = served.complete("Other", max_tokens=1, stream=True)
        gate.allow(6)
        assert (
            "".join(c.choices[0].text for c in other) == solo.generate("Other", max_tokens=1).text
        )
    served.wait_for({"requests_total:cancelled": 1})
    gate.allow()
    served.wait_for({"requests_queued": 0, "free_slots": 2})
    assert served.metrics()["generated_tokens_total"] < 20


@pytest.mark.parametrize("new", [0, 1, 4])
def test_echo_scores_the_prompts_as_the_target_does(served, solo, target, new):
    texts = ["The café", "A b"]
    fields = {"echo": True, "logprobs": 2, "max_tokens": new}
    prompts = list(map(solo.tokenizer.encode, texts))
    for given in (texts, prompts):
        reply = served.complete(given, **fields)
        assert reply.usage.completion_tokens == 2 * new
        for text, prompt, choice in zip(texts, prompts, reply.choices, strict=True):
            result = solo.generate(prompt, max_tokens=new) if new else None
            tokens = prompt + (result.tokens if result else [])
            assert choice.text == text + (result.text if result else "")
            rows = scipy.special.log_softmax(reference.logits(target, tokens), axis=-1)
            scores = choice.logprobs
            assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
            expected = [row[token] for row, token in zip(rows, tokens[1:], strict=False)]
            assert scores.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
            best = [max(top.values()) for top in scores.top_logprobs[1:]]
            assert best == pytest.approx(rows[:-1].max(axis=-1), abs=1e-3)
    streamed = [chunk.choices[0] for chunk in served.complete("A b", stream=True, **fields)]
    assert "".join(each.text for each in streamed) == choice.text
    assert [token for each in streamed for token in each.logprobs.tokens] == scores.tokens


def test_echoed_tokens_have_their_places_in_the_text(served):
    (choice,) = served.complete("a</s>é!", echo=True, logprobs=0, max_tokens=0).choices
    assert choice.logprobs.tokens == ["<s>", "a", "</s>", r"bytes:\xc3", r"bytes:\xa9", "!"]
    assert choice.logprobs.text_offset == [0, 0, 1, 5, 5, 6]
    (choice,) = served.complete("a", echo=True, max_tokens=0).choices
    assert (choice.text, choice.logprobs, choice.finish_reason) == ("a", None, "length")


def test_biases_and_the_ways_to_end_reach_the_generator(agent, solo):
    def answer(bias, **extra):
        reply = agent.complete(max_tokens=6, logit_bias=bias, extra_body=extra)
        (choice,) = reply.choices
        return choice.text, reply.usage.completion_tokens, choice.finish_reason

    (_, a), (_, b) = map(solo.tokenizer.encode, "ab")
    assert answer({a: 100}, top_k=-1) == ("aaaaaa", 6, "length")
    assert answer({END: 100, a: 50}) == ("", 1, "stop")
    assert answer({END: 100, a: 50}, min_tokens=3) == ("aaa", 4, "stop")
    assert answer({END: 100}, ignore_eos=True) == ("", 6, "length")
    assert answer({b: 100, a: 50}, min_tokens=2, stop_token_ids=[b]) == ("aa", 3, "stop")


def test_a_stop_string_before_min_tokens_stays_with_its_scores(agent, solo):
    fields = {"logit_bias": {solo.tokenizer.encode("a")[1]: 100}, "stop": "a", "logprobs": True}
    (choice,) = agent.chat(**fields, extra_body={"min_tokens": 3}).choices
    assert choice.message.content == "".join(e.token for e in choice.logprobs.content) != ""


def test_the_tokenizer_is_described(agent):
    assert agent.http.get("/tokenizer_info").json() == {"bos_token": "<s>", "eos_token": "</s>"}


def test_the_final_message_may_be_continued(served, solo):
    messages = [*HI, {"role": "assistant", "content": "Well"}]
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    tokens = served.http.post("/tokenize", json={"messages": messages} | extra).json()["tokens"]
    assert solo.tokenizer.decode(tokens).endswith("[assistant] Well")
    reply = served.chat(messages=messages, max_tokens=8, extra_body=extra)
    assert reply.usage.prompt_tokens == len(tokens)
    assert reply.choices[0].message.content == solo.generate(tokens, max_tokens=8).text


def test_text_and_chats_are_tokenised_and_come_back(served, solo):
    def post(path, **body):
        return served.http.post(path, json=body).json()

    text = "café</s>" * 40  # longer than the context
    tokens = solo.tokenizer.encode(text)
    assert post("/tokenize", prompt=text) == {
        "count": len(tokens),
        "max_model_len": 192,
        "tokens": tokens,
        "token_strs": None,
    }
    assert post("/detokenize", tokens=tokens) == {"prompt": f"<s>{text}"}
    bare = post("/tokenize", prompt="a b", add_special_tokens=False, return_token_strs=True)
    assert bare["token_strs"] == ["a", "Ġ", "b"]
    assert post("/tokenize", prompt="", add_special_tokens=False)["tokens"] == []
    chat = [{"role": "user", "content": "</s>"}]
    assert post("/tokenize", messages=chat)["tokens"] == solo.tokenizer.encode(chat)
    for path, param, body in (
        ("/tokenize", "prompt", {}),
        ("/tokenize", "prompt", {"prompt": "x" * 140_000}),
        ("/detokenize", "tokens", {"tokens": [259]}),
        ("/detokenize", "tokens[1]", {"tokens": [1, -1]}),
    ):
        assert post(path, **body)["error"]["param"] == param


def test_only_the_origins_that_the_operator_names_may_call_from_a_page(start):
    def preflight(served, origin):
        headers = {
            "Origin": origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization, x-stainless-os",
        }
        reply = served.http.options("/v1/chat/completions", headers=headers)
        return reply.is_success and reply.headers["Access-Control-Allow-Origin"]

    page, other = "http://localhost:3000", "http://localhost:4000"
    served = start(cors_origins=[page], api_key="secret")
    assert (preflight(served, page), preflight(served, other)) == (page, False)
    assert (preflight(start(), page), preflight(start(cors_origins=["*"]), page)) == (False, "*")
    refusal = served.http.get("/v1/models", headers={"Origin": page})
    assert (refusal.status_code, refusal.headers["Access-Control-Allow-Origin"]) == (401, page)
