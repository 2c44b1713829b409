"""The `compact` graphs, which move an accepted path's cache rows together."""

from ssdc.graphs.builder import INT32, INT64, Graph
from ssdc.graphs.caches import Caches


def write_compact(graph: Graph, caches: Caches, depth: int) -> None:
    """Copy the rows `sources` to the run of rows that begins at `destination`."""
    sources = graph.input(f"{caches.role}.sources", INT32, [depth])
    destination = graph.input(f"{caches.role}.destination", INT32, [1]).cast(INT64)
    for layer in range(caches.dimensions.layers):
        moved = [
            cache.apply("TensorScatter", cache.take(sources, axis=2), destination, axis=2)
            for cache in caches.read(graph, layer)
        ]
        caches.update(layer, moved)
