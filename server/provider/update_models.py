#!/usr/bin/env python3
"""Writes models.csv from LiteLLM's `model_prices_and_context_window.json`, whose path is the only argument.

The `litellm` package holds a copy of that table, with `_backup` in its name.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

CREDIT = "# Figures from LiteLLM's table of models (MIT licence, Berri AI), written by update_models.py."
COLUMNS = "# model, context, abilities; dollars for a million tokens in, out, read from the cache, written to it;"
MORE_COLUMNS = "# and the size above which a prompt costs more, with the same four prices."
PRICES = [
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
]
# A model that users run themselves has no list price, and OpenRouter reports each call's.
PROVIDERS = {
    "anthropic", "azure", "bedrock", "cerebras", "dashscope", "deepinfra", "deepseek", "fireworks_ai", "gemini", "groq",
    "mistral", "moonshot", "openai", "together_ai", "vertex_ai", "xai", "zai",
}  # fmt: skip


def prices(model: dict[str, Any], suffix: str = "") -> list[str]:
    """A provider that names no price for its cache takes that of other input."""
    given: list[Any] = [model.get(name + suffix) or model.get(name) for name in PRICES]
    return [f"{(price or given[0]) * 1e6:.6g}" for price in given]


def row(name: str, model: dict[str, Any]) -> str | None:
    provider = re.sub(r"_converse$|-.*", "", model.get("litellm_provider", ""))
    tiers = model.get("tiered_pricing")
    # The dearest tier, so that a budget errs on the safe side.
    model = tiers[-1] | model if tiers else model
    is_priced = model.get(PRICES[0]) and model.get(PRICES[1])
    if provider not in PROVIDERS or model.get("mode") not in ("chat", "responses") or not is_priced or "," in name:
        return None
    abilities = "r" * bool(model.get("supports_reasoning")) + "f" * (model.get("supports_sampling_params") is False)
    fields = [f"{provider}/{name.removeprefix(provider + '/')}".lower(), str(model.get("max_input_tokens") or "")]
    fields += [abilities, *prices(model)]
    for field in model:
        if surcharge := re.fullmatch(rf"{PRICES[0]}(_above_(\d+)k_tokens)", field):
            return ",".join([*fields, f"{surcharge[2]}000", *prices(model, surcharge[1])])
    return ",".join(fields)


def main(source: str) -> None:
    rows = filter(None, (row(name, model) for name, model in json.loads(Path(source).read_bytes()).items()))
    by_model = {line.partition(",")[0]: line for line in rows}
    lines = [CREDIT, COLUMNS, MORE_COLUMNS, *sorted(by_model.values())]
    Path(__file__).with_name("models.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
