"""Creates the fetch stage of each source, from the steps that its handler provides."""

from dataclasses import dataclass, field

from hpcbuild.model.sources import Source
from hpcbuild.model.stages import Stage
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.packages import install
from hpcbuild.sources.contexts import RenderContext
from hpcbuild.sources.kinds import handler_for


@dataclass
class SourceStages:
    """Creates fetch stages, and collects the client stages that they share."""

    plan: Plan
    can_download: bool  # whether the output format itself can fetch a URL and verify its checksum
    clients: dict[str, Stage] = field(default_factory=dict)

    def stage(self, name: str, source: Source, prefix: str = "") -> Stage:
        handler = handler_for(source)
        install_at = prefix if handler.installs_at_prefix else ""
        context = RenderContext(name, self.plan.system, self.plan.base.image, install_at, self.can_download, install)
        if client := handler.client_stage(context):
            self.clients[client.name] = client
        steps, parent = handler.fetch_steps(context), client.name if client else None
        return Stage(name, handler.stage_comment, steps, parent=parent, source=source, install_at=install_at)
