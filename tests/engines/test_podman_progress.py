from hpcbuild.engines.events import StepState
from hpcbuild.engines.podman import PodmanReader


def test_failure_belongs_to_its_step_even_if_the_next_stage_is_announced_first():
    reader = PodmanReader(["app", "app.runtime"])
    lines = ["[1/2] STEP 2/2: RUN make", "[2/2] STEP 1/2: FROM 0123 AS app.runtime"]
    lines += ['Error: building at STEP "RUN make": while running runtime: exit status 2']
    events = [event for line in lines for event in reader.read(f"{line}\n")]
    assert [(e.stage, e.error) for e in events if isinstance(e, StepState) and e.error] == [("app", "exit code: 2")]
