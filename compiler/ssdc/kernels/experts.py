"""A mixture's operators: choosing experts, a product with the chosen ones, and adding them up."""

from dataclasses import dataclass

from ssdc.graphs.builder import Tensor
from ssdc.graphs.functions import Definition, call
from ssdc.models.family import Mixture, Routes


@dataclass(frozen=True, eq=False)
class Routed(Tensor):
    """Activations whose product with a bank has a row for each choice, by that expert alone.

    They have a row for each token, or for each choice.
    """

    choices: Tensor  # [tokens, chosen]
    experts: int


def product(
    name: str, define: Definition, x: Tensor, *stored: Tensor, outputs: int, **attributes: int
) -> Tensor:
    """Add the product `name`, or its routed form, which takes the choices as well."""
    if not isinstance(x, Routed):
        return call(name, define, x, *stored, outputs=outputs, **attributes)[0]

    def define_routed(*inputs: Tensor, outputs: Tensor, experts: Tensor, **rest: Tensor) -> Tensor:
        *operands, choices = inputs
        every = define(*operands, outputs=outputs * experts, **rest)
        assert isinstance(every, Tensor)
        places = choices.reshape(every.size(), -1).cast(experts.dtype)
        places += every.size().count().unsqueeze(1) * experts
        return every.reshape(-1, outputs.reshape(1)).take(places.reshape(-1))

    attributes |= {"outputs": outputs // x.experts, "experts": x.experts}
    return call(f"Routed{name}", define_routed, x, *stored, x.choices, **attributes)[0]


def route(logits: Tensor, mixture: Mixture) -> Routes:
    def define(logits: Tensor, count: Tensor, normalised: Tensor) -> list[Tensor]:
        choices = logits.top(count.reshape(1))[1]
        shares = logits.apply("Softmax").pick(choices)
        return [shares / shares.reduce("Sum").apply("Pow", normalised.cast(logits.dtype)), choices]

    attributes = {"count": mixture.chosen, "normalised": int(mixture.normalised)}
    return Routes(*call("Route", define, logits, **attributes))


def blend(results: Tensor, shares: Tensor) -> Tensor:
    """[tokens * chosen, features] to [tokens, features]."""

    def define(results: Tensor, shares: Tensor) -> Tensor:
        parts = results.reshape(shares.size(), shares.size(1), -1) * shares.unsqueeze(2)
        return parts.reduce("Sum", axis=1).reshape(0, -1)

    return call("Blend", define, results, shares)[0]
