target: {model: target, precision: fp16}
draft: {model: draft, precision: int4}
context: 96
platform: cuda
speculation: {depth: 3, nodes: 6}
