"""The places where an engine can be run, by their kinds."""

from inferdyno.targets.cluster.lifecycle import Cluster
from inferdyno.targets.cluster.plain import PlainDeployment
from inferdyno.targets.cluster.ray_service import RayService
from inferdyno.targets.docker import Docker
from inferdyno.targets.local import Local
from inferdyno.targets.protocol import Target

TARGETS: dict[str, Target] = {
    "local": Local(),
    "docker": Docker(),
    "kubernetes": Cluster(PlainDeployment()),
    "rayservice": Cluster(RayService()),
}
