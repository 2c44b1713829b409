target: gptq
draft: {model: draft, precision: int4}
context: 96
platform: cpu
speculation: {depth: 3}
