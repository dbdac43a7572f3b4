"""Small text files that are embedded in the rendered file."""

from hpcbuild.model.sources import Inline
from hpcbuild.model.stages import SOURCE_DIR, Step, Write
from hpcbuild.sources.contexts import RenderContext
from hpcbuild.sources.handler import SourceHandler


class Handler(SourceHandler[Inline]):
    source_class = Inline
    is_inline = True

    def fetch_steps(self, context: RenderContext) -> list[Step]:
        return [Write(f"{SOURCE_DIR}/{name}", text) for name, text in self.source.files.items()]
