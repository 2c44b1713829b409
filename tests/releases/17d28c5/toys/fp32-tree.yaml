target: target
draft: draft
context: 96
platform: cpu
speculation: {depth: 3, nodes: 8}
