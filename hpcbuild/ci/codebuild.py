"""AWS CodeBuild, as a batch. Its builds share no files, so the GPU's build also promotes."""

from hpcbuild.ci.steps import OUT, Pipeline

_NOTES = (
    "Save it as buildspec.yml, for a project with batch builds on, and start it from the branch that you release.",
    "The project's role logs in to ECR, where each image's repository must exist.",
)
_COMMIT = "CODEBUILD_RESOLVED_SOURCE_VERSION"
_GPU = {"type": "LINUX_GPU_CONTAINER", "compute-type": "BUILD_GENERAL1_SMALL"}


def write(pipeline: Pipeline) -> str:
    graph: list[object] = []
    commands = []
    for variant in pipeline.variants:
        build, test, _ = variant.job_ids
        graph += [
            {"identifier": build, "env": _env(build)},
            {"identifier": test, "depend-on": [build], "env": _GPU | _env(test)},
        ]
        proof = [pipeline.find_candidate(variant, _COMMIT), pipeline.test(), pipeline.promote(variant)]
        commands += [_only_in(build, pipeline.builder(), pipeline.build(variant, _COMMIT)), _only_in(test, *proof)]
    content = {
        "version": 0.2,
        "env": {"shell": "bash"},
        "batch": {"fast-fail": False, "build-graph": graph},
        # Not in post_build, which runs after a failure too.
        "phases": {
            "install": {"commands": [_strictly(pipeline.install())]},
            "pre_build": {"commands": [_strictly(pipeline.log_in(to_ecr=True))]},
            "build": {"commands": commands},
        },
        "reports": {"checks": {"files": ["*.xml"], "base-directory": OUT, "file-format": "JUNITXML"}},
        "artifacts": {"files": ["*"], "base-directory": OUT},
    }
    return pipeline.to_yaml(_NOTES, content)


def _env(task: str) -> dict[str, object]:
    return {"privileged-mode": True, "variables": {"HPCBUILD_TASK": task}}


def _strictly(*scripts: str) -> str:
    """CodeBuild sees only the status of a command's last line."""
    return f"(\nset -e\n{''.join(scripts)})\n"


def _only_in(task: str, *scripts: str) -> str:
    return _strictly(f'[ "$HPCBUILD_TASK" = {task} ] || exit 0\n', *scripts)
