target: {model: target, precision: int8}
draft: {model: medusa, kind: medusa, precision: int8}
context: 96
platform: cpu
speculation: {depth: 3, nodes: 6}
