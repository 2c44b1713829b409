"""Tool calls and reasoning, as chats and as responses."""

import openai
import pytest

NUMBER = {"type": "object", "properties": {"x": {"enum": [1, "é"]}}, "required": ["x"]}
FUNCTIONS = [{"name": name, "parameters": NUMBER} for name in ("f", "g")]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
FLAT_TOOLS = [{"type": "function", **function} for function in FUNCTIONS]
HI = [{"role": "user", "content": "Hi"}]
F = '<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>'
G = '<tool_call>\n{"name": "g", "arguments": {"x": "é"}}\n</tool_call>'
CALLS = [("f", '{"x": 1}'), ("g", '{"x": "é"}')]
THOUGHT = "<think>\nHm\n</think>\n\n"


def both(served, **fields):
    """The choice of a whole reply, and the one that the client puts together from a stream."""
    with served.client.chat.completions.stream(model="toy", messages=HI, **fields) as stream:
        streamed = stream.until_done().current_completion_snapshot
    return served.chat(**fields).choices[0], streamed.choices[0]


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]


def test_reasoning_text_and_calls_come_apart_and_go_back_into_the_next_turn(agent, say):
    say(f"{THOUGHT}Sure\n{F}\n{G}")
    for choice in both(agent, tools=TOOLS):
        say(f"{THOUGHT}Sure\n{F}\n{G}")
        message = choice.message
        assert (message.reasoning_content, message.content) == ("Hm", "Sure")
        assert (calls_of(message), choice.finish_reason) == (CALLS, "tool_calls")
        assert len({call.id for call in message.tool_calls}) == 2
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": str(n)}
            for n, call in enumerate(message.tool_calls)
        ]
        prompts = say("Done")
        reply = agent.chat(messages=[*HI, message, *results], tools=TOOLS)
        (last,) = reply.choices
        assert (last.message.content, last.message.tool_calls) == ("Done", None)
        assert last.finish_reason == "stop"
        assert prompts == [
            'f;g;[user]Hi[assistant]HmSure<tool_call>f{"x": 1}<tool_call>g{"x": "é"}'
            "[tool]0[tool]1[assistant]"
        ]
        chat = {"messages": [*HI, message.model_dump(), *results], "tools": TOOLS}
        assert agent.http.post("/tokenize", json=chat).json()["count"] == reply.usage.prompt_tokens


def test_a_call_that_is_cut_short_is_not_reported_as_finished(agent, say):
    say(F)
    size = F.index("1}")
    for choice in both(agent, tools=TOOLS, max_tokens=size):
        assert (calls_of(choice.message), choice.finish_reason) == ([("f", '{"x": ')], "length")
    response = agent.respond(input="Hi", tools=FLAT_TOOLS, max_output_tokens=size)
    assert [response.status, *(item.status for item in response.output)] == ["incomplete"] * 2


def test_the_choice_of_a_tool_is_enforced(agent, solo):
    more = {solo.tokenizer.encode("\n")[1]: 100}  # which would begin a second call
    fields = {"tools": TOOLS, "temperature": 1, "n": 3, "logit_bias": more, "max_tokens": 150}
    fields["reasoning_effort"] = "none"
    named = agent.chat(**fields, tool_choice={"type": "function", "function": {"name": "g"}})
    single = agent.chat(**fields, tool_choice="required", parallel_tool_calls=False)
    for reply, names in ((named, "g"), (single, "fg")):
        for choice in reply.choices:
            ((name, arguments),) = calls_of(choice.message)
            assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
            assert name in names
            assert arguments in dict(CALLS).values()
    assert len(agent.chat(**fields, tool_choice="required").choices[0].message.tool_calls) > 1


def test_only_the_allowed_tools_are_shown_and_called(agent, say):
    flat = {"mode": "required", "tools": [{"type": "function", "name": "g"}]}
    nested = flat | {"tools": [{"type": "function", "function": {"name": "g"}}]}
    kind, fields = {"type": "allowed_tools"}, {"temperature": 1, "parallel_tool_calls": False}
    choice = kind | {"allowed_tools": nested}
    reply = agent.chat(tools=TOOLS, tool_choice=choice, n=6, reasoning_effort="none", **fields)
    assert [name for each in reply.choices for name, _ in calls_of(each.message)] == ["g"] * 6
    prompts = say(G)
    *_, last = agent.response_events(input="Hi", tools=FLAT_TOOLS, tool_choice=kind | flat)
    assert last.response.tool_choice.model_dump() == kind | flat
    assert (prompts, last.response.output[0].name) == (["g;[user]Hi[assistant]"], "g")


def test_with_the_choice_none_a_call_is_text(agent, say):
    say(F)
    for choice in both(agent, tools=TOOLS, tool_choice="none"):
        assert (choice.message.content, choice.finish_reason) == (F, "stop")


def test_a_response_has_an_item_for_each_part_and_takes_them_back(agent, say):
    say(f"{THOUGHT}Sure\n{F}\n{G}")
    events = agent.response_events(input="Hi", tools=FLAT_TOOLS)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output
    with agent.client.responses.stream(model="toy", input="Hi", tools=FLAT_TOOLS) as stream:
        response = stream.get_final_response()
    reasoning, message, *calls = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Hm", "Sure")
    assert ([(call.name, call.arguments) for call in calls], response.status) == (
        CALLS,
        "completed",
    )
    for index, (_, arguments) in enumerate(CALLS, 2):
        own = [e for e in events if e.type.endswith(".delta") and e.output_index == index]
        assert "".join(event.delta for event in own) == arguments

    prompts = say("Done")
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": str(n)}
        for n, call in enumerate(calls)
    ]
    last = agent.respond(input=[*HI, *response.output, *results], tools=FLAT_TOOLS)
    assert last.output_text == "Done"
    assert prompts == [
        'f;g;[user]Hi[assistant]HmSure<tool_call>f{"x": 1}<tool_call>g{"x": "é"}'
        "[tool]0[tool]1[assistant]"
    ]


@pytest.mark.parametrize("by_default", [False, True])
def test_reasoning_is_split_as_the_request_says_or_else_the_server(
    start, agent_generator, say, by_default
):
    served = start(agent_generator, defaults={"split_reasoning": by_default})
    say(f"{THOUGHT}Yes")
    for asked in (None, False, True):
        is_split = by_default if asked is None else asked
        for choice in both(served, extra_body={"separate_reasoning": asked}):
            parts = getattr(choice.message, "reasoning_content", None), choice.message.content
            assert parts == (("Hm", "Yes") if is_split else (None, f"{THOUGHT}Yes"))
    usage = served.chat(extra_body={"separate_reasoning": True}).usage
    assert usage.completion_tokens_details.reasoning_tokens == len("<think>\nHm")
    assert served.complete(max_tokens=50).choices[0].text == f"{THOUGHT}Yes"


def test_the_effort_and_the_templates_arguments_reach_the_template(agent, say):
    prompts = say("Yes")
    agent.chat(reasoning_effort="low")
    agent.respond(input="Hi", reasoning={"effort": "high"})
    agent.chat(reasoning_effort="none")
    agent.chat(extra_body={"chat_template_kwargs": {"enable_thinking": False}})
    turn = "[user]Hi[assistant]"
    assert prompts == [f"low{turn}", f"high{turn}", *[f"{turn}<think></think>"] * 2]


def test_a_bad_tool_or_choice_is_named(agent):
    def tool(**function):
        return {"tools": [{"type": "function", "function": function}]}

    def allowing(allowed):
        return {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}

    for param, fields in (
        ("tool_choice", allowing([])),
        ("tool_choice", allowing({"mode": "none", "tools": TOOLS})),
        ("tool_choice", allowing({"mode": "required", "tools": []})),
        ("tool_choice", allowing({"mode": "auto", "tools": [{"name": "h"}]})),
        ("tool_choice", allowing({"mode": "auto", "tools": [[]]})),
        ("tools", {"tools": [{"type": "web_search"}]}),
        ("tools", {"tools": TOOLS * 2}),
        ("tools", tool(name='"')),
        ("tools", tool(name="f", parameters={"properties": {"x": {"not": {"type": "null"}}}})),
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": {"function": {"name": "h"}}}),
        ("chat_template_kwargs", {"chat_template_kwargs": {"messages": []}}),
        ("messages[0].tool_call_id", {"messages": [HI[0] | {"tool_call_id": "1"}]}),
    ):
        with pytest.raises(openai.BadRequestError) as caught:
            agent.chat(stream=True, extra_body=fields)
        assert caught.value.param == param
        assert param in caught.value.body["message"]
