"""Flags that several commands have. They are the Python arguments, with dashes."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)


def together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _read_biases(_: object, __: object, given: tuple[str, ...]) -> dict[int, float] | None:
    try:
        return {int(token): float(bias) for token, bias in (s.split("=") for s in given)} or None
    except ValueError:
        raise click.BadParameter("each must be a token id and a number, as in 13=-100") from None


output_option = partial(click.option, "-o", "--output", type=PATH)
verify_option = click.option(
    "--verify", type=click.Choice(["coupled", "rejection"]), help="[default: coupled]"
)
device_options = together(
    click.option("--threads", type=click.IntRange(min=1), help="[default: one for each core]"),
    click.option(
        "--draft-device", help="The draft's own GPU (1, cuda:1) or cores (cpu:0-3), for SSD."
    ),
)
ssd_options = together(
    click.option("--guesses", type=int, help="Give SSD chains, for so many outcomes a round."),
    click.option(
        "--fan-out",
        type=click.Choice(["likeliest", "geometric", "uniform"]),
        help="How SSD chooses them.  [default: likeliest]",
    ),
    click.option(
        "--fallback",
        type=click.Choice(["auto", "redraft", "lookup"]),
        help="What SSD does on a miss.  [default: auto]",
    ),
    click.option("--saguaro", type=float, help="SSD's factor C, under rejection; 1 is off."),
)
sampling_options = together(  # those that suit a server's defaults too
    click.option("--max-tokens", type=int, help="[default: until an end token or a full context]"),
    click.option("--temperature", type=float, help="0 is greedy.  [default: the model's, else 0]"),
    click.option("--top-k", type=int, help="Keep the k likeliest tokens; 0 is off."),
    click.option("--top-p", type=float, help="Keep the likeliest tokens that add up to p."),
    click.option("--min-p", type=float, help="Drop tokens under this share of the likeliest."),
    click.option("--repetition-penalty", type=float, help="Over prompt and output; 1 is off."),
    click.option("--presence-penalty", type=float, help="Once for a token in the output."),
    click.option("--frequency-penalty", type=float, help="For each time it is in the output."),
    click.option("--seed", type=int, help="[default: a random one]"),
    click.option("--stop", multiple=True, help="End before this string. May be repeated."),
    click.option(
        "--stop-token-ids",
        type=int,
        multiple=True,
        callback=lambda _, __, given: given or None,
        help="End at this token. May be repeated.",
    ),
    click.option("--min-tokens", type=int, help="Do not end before so many tokens."),
    click.option(
        "--ignore-eos", is_flag=True, default=None, help="Go on past the model's end tokens."
    ),
    click.option(
        "--logit-bias",
        multiple=True,
        metavar="ID=BIAS",
        callback=_read_biases,
        help="Add to a token's logit. May be repeated.",
    ),
    click.option("--parse-special", is_flag=True, help="Let messages spell special tokens."),
    click.option("--deterministic", is_flag=True, help="Repeat a seed's text in any precision."),
    click.option("--mode", type=click.Choice(["plain", "sd", "ssd"]), help="[default: sd]"),
    verify_option,
    click.option("--depth", type=int, help="Draft a chain this long.  [default: the bundle's]"),
    ssd_options,
)
