"""`ssdc check`."""

import math
from dataclasses import asdict
from pathlib import Path

import click

from ssdc.check.reference import compare_with_transformers, precision_warning
from ssdc.cli.terminal import TerminalProgress, json_option, print_json
from ssdc_runtime import names
from ssdc_runtime.bundle import read_manifest
from ssdc_runtime.check import comparisons as checking
from ssdc_runtime.check.report import cache_warning


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--reference", is_flag=True, help="Also measure the distance from transformers.")
@json_option
def check(bundle: Path, reference: bool, as_json: bool) -> None:
    """Test that BUNDLE computes the right values here. Exits with 1 if it does not."""
    report, agreements = checking.check(bundle, TerminalProgress()), {}
    warnings = []
    if reference:
        agreements = compare_with_transformers(bundle, checking.open_generator(bundle)[0])
        if warning := precision_warning(read_manifest(bundle), agreements[names.TARGET]):
            warnings.append(warning)
    if warning := cache_warning(read_manifest(bundle), report):
        warnings.append(warning)
    if as_json:
        comparisons = [
            asdict(c) | {"passed": c.passed, "error": c.error if math.isfinite(c.error) else None}
            for c in report.comparisons
        ]
        document = {"passed": report.passed, "device": report.device, "comparisons": comparisons}
        document["warnings"] = warnings
        print_json(document | {"reference": {role: asdict(a) for role, a in agreements.items()}})
    else:
        for c in report.comparisons:
            verdict = "ok" if c.passed else "WRONG"
            click.echo(f"{c.name:<40}off by {c.error:.5f}, margin {c.margin:<6.3g}{verdict}")
        for role, a in agreements.items():
            click.echo(
                f"{role} against transformers: KL {a.kl:.5f}, top-1 agreement {a.top1:.1%} "
                f"over {a.tokens} tokens"
            )
        click.echo("pass" if report.passed else "fail")
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    if not report.passed:
        raise SystemExit(1)
