"""Generates an AWS CodeBuild batch buildspec.

The builds in a batch do not share files, so the build that tests on a GPU also promotes the image.
"""

from hpcbuild.ci.steps import OUTPUT_DIR, Pipeline

_NOTES = (
    "Save this file as buildspec.yml, in a CodeBuild project that has batch builds enabled.",
    "Start builds only from your release branch, because every image that passes is promoted.",
    "The build logs in to ECR with the project's IAM role. Create an ECR repository for each image first.",
)
_COMMIT_VARIABLE = "CODEBUILD_RESOLVED_SOURCE_VERSION"
_GPU_ENV = {"type": "LINUX_GPU_CONTAINER", "compute-type": "BUILD_GENERAL1_SMALL"}


def write(pipeline: Pipeline) -> str:
    graph: list[object] = []
    commands = []
    for variant in pipeline.variants:
        build, test, _ = variant.job_ids
        graph += [
            {"identifier": build, "env": _task_env(build)},
            {"identifier": test, "depend-on": [build], "env": _GPU_ENV | _task_env(test)},
        ]
        test_and_promote = [
            pipeline.find_candidate(variant, _COMMIT_VARIABLE),
            pipeline.test(),
            pipeline.promote(variant),
        ]
        commands += [
            _only_in_task(build, pipeline.create_builder(), pipeline.build(variant, _COMMIT_VARIABLE)),
            _only_in_task(test, *test_and_promote),
        ]
    buildspec = {
        "version": 0.2,
        "env": {"shell": "bash"},
        "batch": {"fast-fail": False, "build-graph": graph},
        # Do not promote in post_build, because that phase also runs after a failure.
        "phases": {
            "install": {"commands": [_fail_fast(pipeline.install())]},
            "pre_build": {"commands": [_fail_fast(pipeline.log_in(to_ecr=True))]},
            "build": {"commands": commands},
        },
        "reports": {"checks": {"files": ["*.xml"], "base-directory": OUTPUT_DIR, "file-format": "JUNITXML"}},
        "artifacts": {"files": ["*"], "base-directory": OUTPUT_DIR},
    }
    return pipeline.to_yaml(_NOTES, buildspec)


def _task_env(task: str) -> dict[str, object]:
    return {"privileged-mode": True, "variables": {"HPCBUILD_TASK": task}}


def _fail_fast(*scripts: str) -> str:
    """Run scripts in a subshell with `set -e`, because CodeBuild checks only the status of a command's last line."""
    return f"(\nset -e\n{''.join(scripts)})\n"


def _only_in_task(task: str, *scripts: str) -> str:
    return _fail_fast(f'[ "$HPCBUILD_TASK" = {task} ] || exit 0\n', *scripts)
