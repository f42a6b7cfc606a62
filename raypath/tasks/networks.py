"""What the tasks that train networks share: checking the networks' settings, and the weights that trials start from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from raypath.errors import UsageError
from raypath.io.files import as_path
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import variants
from raypath.recipes.schema import Recipe
from raypath.runtime.sizing import trials_per_gpu
from raypath.tasks.task import Training
from raypath.training.members import FROZEN_ENCODER, start_file

if TYPE_CHECKING:
    from torch.nn import Module


class NetworkTraining(Training):
    specs: Mapping[str, NetworkSpec]  # once the networks are started

    def start_networks(self) -> Mapping[str, NetworkSpec]:
        """Their first weights are saved in the job's folder, so that only the driver downloads."""
        job, recipes = self.job, variants(self.study.recipe)
        if "encoders" not in job.run:
            parent = self.study.parent
            specs = self._take_networks_of(parent) if parent else self._save_new_networks()
            job.run["encoders"] = {name: spec.to_json() for name, spec in specs.items()}
        job.begin()
        job.output.keep(filter(None, (start_file(recipe, name) for name, recipe in recipes.items())))
        self.specs = {name: NetworkSpec(**stored) for name, stored in job.run["encoders"].items()}
        return self.specs

    def trials_per_gpu(self, specs: Mapping[str, NetworkSpec]) -> int:
        return trials_per_gpu(specs.values())

    def fitted_to_samples(self, spec: NetworkSpec, network: "Module") -> NetworkSpec:
        """The spec of a new network, with whatever depends on the study's samples."""
        return spec

    def adapted_spec(self, spec: NetworkSpec) -> NetworkSpec:
        """The spec of a network of the study's parent, for the study's recipe."""
        return spec

    def _take_networks_of(self, parent: Bundle) -> dict[str, NetworkSpec]:
        """Nothing is downloaded. A frozen encoder is copied, so that the new model is whole without its parent."""
        self.job.begin(fingerprint=self.study.fingerprint)
        if self.study.is_frozen:
            self.job.output.write(FROZEN_ENCODER, (parent.folder / parent.members[0].encoder).read_bytes())
        return {member.network: self.adapted_spec(member.spec) for member in parent.members}

    def _save_new_networks(self) -> dict[str, NetworkSpec]:
        from raypath.models.encoder import to_bytes
        from raypath.models.notes import encoder_notes
        from raypath.models.sources import new_encoder

        job, recipes = self.job, variants(self.study.recipe)
        made = {name: new_encoder(recipe) for name, recipe in recipes.items()}
        job.begin(fingerprint=self.study.fingerprint)  # only now, since a network that cannot be made is a wrong call
        notes = []
        for name, (spec, network) in made.items():
            if file := start_file(recipes[name], name):
                job.output.write(file, to_bytes(network))
            notes += encoder_notes(recipes[name], spec, network)
        job.notes += dict.fromkeys(notes)
        return {name: self.fitted_to_samples(spec, network) for name, (spec, network) in made.items()}


def require_weights_files(recipe: Recipe) -> None:
    """Raises UsageError."""
    for variant in variants(recipe).values():
        weights = variant.network.weights
        if not weights or (variant.network.foundation_model and as_path(weights).is_dir()):
            continue
        if not as_path(weights).is_file():
            raise UsageError(f"network.weights: there is no file {weights}. Check the path.")
