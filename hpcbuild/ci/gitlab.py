"""Generates a GitLab CI pipeline."""

from hpcbuild.ci.steps import OUTPUT_DIR, PASSWORD_VARIABLE, USER_VARIABLE, Pipeline, Variant

_NOTES = (
    "Save this file as .gitlab-ci.yml.",
    "It requires a runner tagged `docker` and a GPU runner tagged `gpu`, both with Docker and Python 3.11.",
    f"If the registry requires a login, set the masked variables {USER_VARIABLE} and {PASSWORD_VARIABLE}.",
)


def write(pipeline: Pipeline) -> str:
    content = {
        "stages": ["build", "test", "promote"],
        ".hpcbuild": {"tags": ["docker"], "before_script": [pipeline.install(), pipeline.log_in()]},
        **{name: job for variant in pipeline.variants for name, job in _jobs(pipeline, variant).items()},
    }
    return pipeline.to_yaml(_NOTES, content)


def _jobs(pipeline: Pipeline, variant: Variant) -> dict[str, object]:
    build, test, promote = variant.job_ids

    def artifacts(**reports: str) -> dict[str, object]:
        return {
            "when": "always",
            "paths": [OUTPUT_DIR],
            "reports": {kind: f"{OUTPUT_DIR}/{name}" for kind, name in reports.items()},
        }

    return {
        build: {
            "extends": ".hpcbuild",
            "stage": "build",
            "script": [pipeline.create_builder(), pipeline.build(variant, "CI_COMMIT_SHA")],
            "artifacts": artifacts(junit="build.xml", cyclonedx="sbom.cdx.json"),
        },
        test: {
            "extends": ".hpcbuild",
            "stage": "test",
            "needs": [build],
            "tags": ["gpu"],
            "script": [pipeline.test()],
            "artifacts": artifacts(junit="gpu.xml"),
        },
        promote: {
            "extends": ".hpcbuild",
            "stage": "promote",
            "needs": [test],
            "rules": [{"if": "$CI_COMMIT_TAG || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"}],
            "resource_group": promote,
            "script": [pipeline.promote(variant)],
        },
    }
