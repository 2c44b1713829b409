"""OpenAI's HTTP API over a generator. Most of these modules need the `serve` extra."""
