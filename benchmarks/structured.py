"""Extraction to JSON on SmolLM2 1.7B + 135M, greedily: what speculation gains under a schema."""

from pathlib import Path
from typing import Any

import click

import ssdc
from peers.ours import RECIPE
from ssdc.bench import report
from ssdc.bench.measure import in_turn
from ssdc_runtime import Generator, Result
from ssdc_runtime.options import Options


def _record(**fields: dict[str, Any]) -> dict[str, Any]:
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields} | closed


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
ORDER = _record(
    customer_name=TEXT,
    email=TEXT,
    delivery_city=TEXT,
    items={"type": "array", "items": _record(product=TEXT, quantity=WHOLE), "maxItems": 4},
    payment_method={"enum": ["card", "cash", "bank transfer"]},
)
MEETING = _record(
    title=TEXT,
    date=TEXT,
    start_time=TEXT,
    location=TEXT,
    attendees={"type": "array", "items": _record(name=TEXT, role=TEXT), "maxItems": 4},
)
TASKS = [
    (
        ORDER,
        "Hello, this is Marta Okonkwo (marta.okonkwo@example.com). Please send two oak bookshelves "
        "and six reading lamps to my flat in Rotterdam. I will pay by card.",
    ),
    (
        MEETING,
        "The quarterly budget review is on 14 March at 10:30 in the Harbour Room. Priya Raman, the "
        "finance director, will lead it, and Tom Becker, our auditor, will take notes.",
    ),
    (
        ORDER,
        "Order from Luis Ferreira, luis@example.org: 12 bags of coffee beans, 3 hand grinders and "
        "one steel kettle, for the shop in Porto. He has already made a bank transfer.",
    ),
    (
        MEETING,
        "Reminder: the safety training moves to 2 June, 15:00, at the north warehouse. Expected "
        "are the site manager Hannah Lindqvist, the driver Omar Haddad and the nurse Mei Chen.",
    ),
]


@click.command(help=__doc__)
@click.option("--bundle", type=Path, help="In place of building the recipe.")
@click.option("--repeats", default=1, show_default=True)
def main(bundle: Path | None, repeats: int) -> None:
    generator = Generator(bundle or ssdc.build(RECIPE))
    runs: dict[str, list[Result]] = {"plain": [], "speculative": []}
    for index, (schema, text) in enumerate(TASKS * repeats):
        chat = [{"role": "user", "content": f"Extract the details as JSON.\n\n{text}"}]
        for name in in_turn(list(runs), index):
            options: Options = {"json_schema": schema, "max_tokens": 160}
            options["mode"] = "plain" if name == "plain" else "sd"
            runs[name].append(generator.generate(chat, **options))
    if len({tuple(result.text for result in results) for results in runs.values()}) > 1:
        raise click.ClickException("the two modes gave different text")

    for name, results in runs.items():
        stats, tokens = [result.stats for result in results], sum(len(r.tokens) for r in results)
        masks = sum(s.mask_seconds for s in stats) / sum(s.decode_seconds for s in stats)
        print(
            f"{name}: {report.decode_speed(results):.1f} tokens/s, {tokens} tokens in "
            f"{sum(s.rounds for s in stats)} rounds, {sum(s.forced for s in stats)} of them "
            f"drafted as forced, and masks take {masks:.1%} of the time"
        )
    plain, speculative = map(report.decode_speed, runs.values())
    print(f"ratio: {speculative / plain:.2f}")


if __name__ == "__main__":
    main()
