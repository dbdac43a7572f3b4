"""GitHub Actions."""

from hpcbuild.ci.steps import OUT, PASSWORD, USER, Pipeline, Variant

_NOTES = (
    "Save it in .github/workflows. The test jobs take a self-hosted runner with a GPU, Docker and Python 3.11.",
    f"For a registry that needs a login, set the secrets {USER} and {PASSWORD}.",
)
_ON_THE_DEFAULT_BRANCH = "github.ref_type == 'tag' || github.ref_name == github.event.repository.default_branch"
_CPU = "ubuntu-latest"


def write(pipeline: Pipeline) -> str:
    variables = {name: f"${{{{ vars.{name} }}}}" for name in pipeline.required_variables}
    workflow = {
        "name": "Images",
        "on": {"push": None, "workflow_dispatch": None},
        "permissions": {"contents": "read"},
        # Or a slow run could move the release tag back.
        "concurrency": "images-${{ github.ref }}",
        **({"env": variables} if variables else {}),
        "jobs": {name: job for variant in pipeline.variants for name, job in _jobs(pipeline, variant).items()},
    }
    return pipeline.to_yaml(_NOTES, workflow)


def _jobs(pipeline: Pipeline, variant: Variant) -> dict[str, object]:
    build, test, promote = variant.job_ids
    login = {name: f"${{{{ secrets.{name} }}}}" for name in (USER, PASSWORD)}
    start = [
        {"name": "Install hpcbuild", "run": pipeline.install()},
        {"name": "Log in", "env": login, "run": pipeline.log_in()},
    ]

    def keep(job: str) -> dict[str, object]:
        return {
            "if": "always()",
            "uses": "actions/upload-artifact@v4",
            "with": {"name": job, "path": OUT, "overwrite": True},
        }

    def take(job: str) -> dict[str, object]:
        return {"uses": "actions/download-artifact@v4", "with": {"name": job, "path": OUT}}

    return {
        build: {
            "runs-on": _CPU,
            "steps": [
                {"uses": "actions/checkout@v5", "with": {"persist-credentials": False}},
                *start,
                {"name": "Make a builder", "run": pipeline.builder()},
                {"name": "Build, audit and push a candidate", "run": pipeline.build(variant, "GITHUB_SHA")},
                keep(build),
            ],
        },
        test: {
            "needs": build,
            "runs-on": ["self-hosted", "${{ vars.HPCBUILD_GPU_RUNNER || 'gpu' }}"],
            "steps": [*start, take(build), {"name": "Test that digest", "run": pipeline.test()}, keep(test)],
        },
        promote: {
            "needs": test,
            "if": _ON_THE_DEFAULT_BRANCH,
            "runs-on": _CPU,
            "steps": [*start, take(test), {"name": "Move the release tag", "run": pipeline.promote(variant)}],
        },
    }
