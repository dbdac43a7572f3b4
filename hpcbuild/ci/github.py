"""Generates a GitHub Actions workflow."""

from hpcbuild.ci.steps import OUTPUT_DIR, PASSWORD_VARIABLE, USER_VARIABLE, Pipeline, Variant

_NOTES = (
    "Save this file in .github/workflows.",
    "The test jobs require a self-hosted runner with a GPU, Docker and Python 3.11.",
    f"If the registry requires a login, set the secrets {USER_VARIABLE} and {PASSWORD_VARIABLE}.",
)
_ON_TAG_OR_DEFAULT_BRANCH = "github.ref_type == 'tag' || github.ref_name == github.event.repository.default_branch"
_CPU_RUNNER = "ubuntu-latest"


def write(pipeline: Pipeline) -> str:
    variables = {name: f"${{{{ vars.{name} }}}}" for name in pipeline.required_variables}
    workflow = {
        "name": "Images",
        "on": {"push": None, "workflow_dispatch": None},
        "permissions": {"contents": "read"},
        # Serialize runs, so that a slow run cannot point the release tag at an older image.
        "concurrency": "images-${{ github.ref }}",
        **({"env": variables} if variables else {}),
        "jobs": {name: job for variant in pipeline.variants for name, job in _jobs(pipeline, variant).items()},
    }
    return pipeline.to_yaml(_NOTES, workflow)


def _jobs(pipeline: Pipeline, variant: Variant) -> dict[str, object]:
    build, test, promote = variant.job_ids
    credentials = {name: f"${{{{ secrets.{name} }}}}" for name in (USER_VARIABLE, PASSWORD_VARIABLE)}
    setup = [
        {"name": "Install hpcbuild", "run": pipeline.install()},
        {"name": "Log in to the registry", "env": credentials, "run": pipeline.log_in()},
    ]

    def upload_artifact(job: str) -> dict[str, object]:
        return {
            "if": "always()",
            "uses": "actions/upload-artifact@v4",
            "with": {"name": job, "path": OUTPUT_DIR, "overwrite": True},
        }

    def download_artifact(job: str) -> dict[str, object]:
        return {"uses": "actions/download-artifact@v4", "with": {"name": job, "path": OUTPUT_DIR}}

    return {
        build: {
            "runs-on": _CPU_RUNNER,
            "steps": [
                {"uses": "actions/checkout@v5", "with": {"persist-credentials": False}},
                *setup,
                {"name": "Create a buildx builder", "run": pipeline.create_builder()},
                {"name": "Build, audit and push a candidate", "run": pipeline.build(variant, "GITHUB_SHA")},
                upload_artifact(build),
            ],
        },
        test: {
            "needs": build,
            "runs-on": ["self-hosted", "${{ vars.HPCBUILD_GPU_RUNNER || 'gpu' }}"],
            "steps": [
                *setup,
                download_artifact(build),
                {"name": "Test the candidate on a GPU", "run": pipeline.test()},
                upload_artifact(test),
            ],
        },
        promote: {
            "needs": test,
            "if": _ON_TAG_OR_DEFAULT_BRANCH,
            "runs-on": _CPU_RUNNER,
            "steps": [
                *setup,
                download_artifact(test),
                {"name": "Promote the candidate to the release tag", "run": pipeline.promote(variant)},
            ],
        },
    }
