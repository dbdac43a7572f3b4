"""The result of resolving an image's Python packages. Its stage comes from render.graph.python."""

from hpcbuild.model.sources import PythonResolution
from hpcbuild.sources.contexts import FetchContext
from hpcbuild.sources.handler import SourceHandler


class Handler(SourceHandler[PythonResolution]):
    source_class = PythonResolution

    def cache_key(self, context: FetchContext) -> object:
        return self.source.request, context.python_key(), [*map(context.engine.base_id, self.source.bases)]
