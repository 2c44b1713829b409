"""A request's mask function, which the core asks about each node of a tree."""

import copy
import time
from collections.abc import Collection, Iterable

import llguidance

from ssdc_runtime.constraints.demands import Demands
from ssdc_runtime.constraints.grammar import write_grammar
from ssdc_runtime.constraints.trial import fault_of
from ssdc_runtime.constraints.vocabulary import Vocabulary
from ssdc_runtime.errors import ArgumentError
from ssdc_runtime.text.splitter import BLANKS, Layout, Splitter

_LIMITS = llguidance.LLParserLimits(verbose_errors=False)
_HARMLESS = 4096  # characters, in which a schema or a regular expression can do little harm
_SECONDS, _SECONDS_A_MASK = 1.0, 0.025  # of CPU time, for which other requests' rounds may wait
_PLAINER = {  # for the beginnings of llguidance's messages
    "NoExtensionBias": "no text satisfies it",
    "Parser Error: Current row has": "it has too many optional properties, or other choices",
    "oneOf constraints": "the choices of a oneOf may overlap; use anyOf",
}

Bits = dict[int, int]  # a few of a mask's, by their byte: bit t % 8 of byte t // 8 is token t


class Masks:
    def __init__(
        self,
        vocabulary: Vocabulary,
        demands: Demands,
        layout: Layout,
        ends: Collection[int],
        shunned: Collection[int],
    ) -> None:
        """`ends` may follow a whole answer, though the `shunned` ones only if nothing else may."""
        self._vocabulary, self._option = vocabulary, demands.option or ""
        self._nothing = bytes(-(-vocabulary.size // 32) * 4)  # a mask has whole words
        self._ends, self._early_ends = _bits(ends), _bits({*ends} - {*shunned})
        self._beyond = _bits(range(vocabulary.size, 8 * len(self._nothing)))
        self._grammar = write_grammar(demands, layout)
        try:
            if fault := self._fault(self._grammar, is_lark=demands.option == "grammar"):
                raise self._refusal(fault)
            self._matcher, self._count = self._compile(), 0
        except ArgumentError:
            self._blame_a_tool(demands)
            raise
        # Free text has one mask, but llguidance would try every token each time to find it. So
        # where there can be any, a splitter follows the output, with a copy for each token.
        self._splitters = [Splitter(layout)] if layout.is_free or layout.reasoning else []
        self._free_phases = ("reasoning", "text") if layout.is_free else ("reasoning",)
        self._known: dict[str, bytearray] = {}
        self._spare_seconds = _SECONDS
        self._rehearse()

    def __call__(self, kept: int, tokens: list[int], allowed: memoryview) -> None:
        if self._spare_seconds < 0:
            raise self._refusal(f"its masks take more than {_SECONDS_A_MASK * 1000:.0f} ms each")
        start = time.thread_time()
        try:
            allowed[:] = self._after(kept, tokens)
        finally:
            spare = self._spare_seconds + _SECONDS_A_MASK - (time.thread_time() - start)
            self._spare_seconds = min(spare, _SECONDS)

    def _after(self, kept: int, tokens: list[int]) -> bytearray:
        if kept:
            self._matcher.rollback(self._count - kept)
        elif not self._matcher.reset():  # it never leaves an error
            self._matcher = self._compile()
        self._matcher.consume_tokens(tokens)
        self._count = kept + len(tokens)
        if (phase := self._free_phase(kept, tokens)) is None:
            return self._mask()
        if phase not in self._known:
            self._known[phase] = self._mask()
        return self._known[phase]

    def _mask(self) -> bytearray:
        mask, ends = self._compute()
        is_whole = self._matcher.is_accepting()
        if mask != self._nothing:
            ends = self._early_ends if is_whole else {}
        elif is_whole:  # or else a stop token that the text needs must end it
            ends = self._ends
        for byte, bits in ends.items():
            mask[byte] |= bits
        return mask

    def _compute(self) -> tuple[bytearray, Bits]:
        """What the grammar allows: the tokens that end no answer, and those that do."""
        mask = bytearray(memoryview(self._matcher.compute_bitmask())[: len(self._nothing)])
        self._check(self._matcher)
        ends = {byte: mask[byte] & bits for byte, bits in self._ends.items()}
        for byte, bits in (*self._ends.items(), *self._beyond.items()):
            mask[byte] &= ~bits
        return mask, ends

    def _free_phase(self, kept: int, tokens: list[int]) -> str | None:
        """The part of the answer, if the output ends in free text, between characters and tags."""
        if not self._splitters:
            return None
        del self._splitters[kept + 1 :]
        spelt = b"\xff"
        for token in tokens:
            spelt, splitter = self._vocabulary.tokens[token], copy.copy(self._splitters[-1])
            splitter.add(spelt.decode("latin-1"))  # all tags are ASCII
            self._splitters.append(splitter)
        last = self._splitters[-1]
        is_free = last.phase in self._free_phases and not last.held.strip(BLANKS)
        return last.phase if is_free and "\ufffd" not in spelt.decode(errors="replace") else None

    def _rehearse(self) -> None:
        """Meet now what can be met, while no other request waits for this one."""
        if allowed := int.from_bytes(self._compute()[0], "little"):
            self._matcher.consume_token((allowed & -allowed).bit_length() - 1)  # the first
            self._matcher.reset()
            self._check(self._matcher)

    def _fault(self, grammar: str, *, is_lark: bool = False) -> str | None:
        if len(grammar) <= _HARMLESS and not is_lark:
            return None
        return fault_of(grammar, self._vocabulary.special, self._vocabulary.size)

    def _compile(self) -> llguidance.LLMatcher:
        return self._check(self._matcher_of(self._grammar))

    def _matcher_of(self, grammar: str) -> llguidance.LLMatcher:
        return llguidance.LLMatcher(self._vocabulary.compiled, grammar, log_level=0, limits=_LIMITS)

    def _blame_a_tool(self, demands: Demands) -> None:
        """Refuses the first tool whose schema is at fault by itself, if there is one."""
        deadline = time.monotonic() + _SECONDS  # each large one takes a trial
        for name, schema in demands.callable.items():
            if time.monotonic() > deadline:
                return
            alone = write_grammar(Demands(("json_schema", schema)), Layout(is_free=False))
            if cause := self._fault(alone) or self._matcher_of(alone).get_error():
                raise self._refusal(cause, tool=name) from None

    def _check(self, matcher: llguidance.LLMatcher) -> llguidance.LLMatcher:
        if not matcher.is_error():
            return matcher
        cause = matcher.get_error()
        if cause.startswith("panic") and "KeyboardInterrupt" in cause:  # in our encoder
            raise KeyboardInterrupt
        raise self._refusal(cause)

    def _refusal(self, cause: str, tool: str | None = None) -> ArgumentError:
        cause = next((new for old, new in _PLAINER.items() if cause.startswith(old)), cause)
        # Some lines quote the source, and the cause may follow them.
        lines = cause.removesuffix("<non-verbose/>").strip().splitlines()
        cause = "\n".join(line[:160] for line in lines[:8])
        if tool:
            message = f"tools has {tool!r}, whose parameters cannot be enforced: {cause}"
            return ArgumentError(message, "tools")
        return ArgumentError(f"{self._option} cannot be enforced: {cause}", self._option)


def _bits(tokens: Iterable[int]) -> Bits:
    bits: Bits = {}
    for token in tokens:
        bits[token // 8] = bits.get(token // 8, 0) | 1 << token % 8
    return bits
