"""A real registry on loopback, without TLS. pytest-docker starts it, from an image that this module builds."""

import json
import secrets
import shutil
import urllib.error
import urllib.request
from dataclasses import dataclass

from tests.support.samples import MAKE, custom_component
from tests.support.servers import free_port
from tools.testbed.programs import debian_programs

DOCKER_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
HELLO_CHECKS = '[{ run = "hello", expect = "hello 1" }]'
_MANIFEST_TYPES = (
    "docker.distribution.manifest.v2",
    "docker.distribution.manifest.list.v2",
    "oci.image.manifest.v1",
    "oci.image.index.v1",
)


def uncached_stages(image):
    """Return the names of the stages that did not come from the cache."""
    return {stage["name"] for stage in image["stages"] if not stage["cached"]}


def write_hello_image(project, registry, name="app", **keys):
    """Write an image file with a small C component. A random file ensures that its stage is not cached."""
    table = custom_component(
        project, "hello", {**MAKE, "salt": secrets.token_hex(8)}, **{"checks": HELLO_CHECKS} | keys
    )
    project.image(f'base = "{registry.base_with_compilers}"\n{table}', name)


@dataclass
class Registry:
    host: str
    compose_file: str
    compilers: str

    @classmethod
    def configure(cls, site, directory):
        """Build the registry's image and write its Compose file."""
        (directory / "plain.toml").write_text('base = "debian:12"')
        compilers = site.hpcbuild_image(directory / "plain.toml", "--stage", "devel")
        compilers = site.derive(compilers, "RUN rm -r /usr/local/share/hpcbuild /usr/local/bin/hpcbuild", directory)
        host = f"127.0.0.1:{free_port()}"
        settings = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": "/data"}}, "http": {"addr": host}}
        (directory / "config.yml").write_text(json.dumps(settings))
        shutil.copy(debian_programs("registry", "docker-registry") / "usr/bin/docker-registry", directory)
        service = {
            "image": site.derive(site.base, "COPY docker-registry config.yml /", directory),
            "command": ["/docker-registry", "serve", "/config.yml"],
            "network_mode": "host",
            "pull_policy": "never",
            "stop_signal": "SIGKILL",
        }
        (directory / "compose.yml").write_text(json.dumps({"services": {"registry": service}}))
        return cls(host, str(directory / "compose.yml"), compilers)

    @property
    def base(self):
        return f"{self.host}/debian:12"

    @property
    def base_with_compilers(self):
        """A base image for engines that have no cache, and would otherwise install compilers for each stage."""
        return f"{self.host}/compilers/debian:12"

    def push_base_images(self, site):
        for image, name in ((site.base, self.base), (self.compilers, self.base_with_compilers)):
            site("tag", image, name)
            site("push", name)
            site.images.append(name)

    def get(self, path):
        """Return the headers of the response, or None if the request fails."""
        headers = {"Accept": ", ".join(f"application/vnd.{kind}+json" for kind in _MANIFEST_TYPES)}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(f"http://{self.host}/v2/{path}", headers=headers)) as response:
                return response.headers
        except OSError:
            return None

    def manifest(self, reference):
        name, _, tag = reference.removeprefix(f"{self.host}/").partition(":")
        return self.get(f"{name}/manifests/{tag}")

    def digest(self, reference):
        return (self.manifest(reference) or {}).get("Docker-Content-Digest")
