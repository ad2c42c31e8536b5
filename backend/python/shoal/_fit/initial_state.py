"""A run's initial state, which the REST API calls its origin: the first weights, the learning rates and a manifest.

The first script uploads it. Every later script compares its own manifest with the run's, and then loads those weights.
"""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import IO, Any

import safetensors.torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shoal._batches import BatchLoader
from shoal._fit.model_tensors import ModelTensors
from shoal._fit.optimizer_spec import group_spec, learning_rates
from shoal._session import Session
from shoal.client import Json
from shoal.errors import Mismatch

MANIFEST_FORMAT = 1
# In the safetensors file, the manifest is an entry of the metadata, and the rates are a tensor.
MANIFEST_KEY = "shoal_manifest"
RATES_TENSOR = "shoal.rates"
MAX_DIFFERENCES_SHOWN = 3


class InitialState:
    """The initial state that this script would give to a run.

    The manifest's `facts` map a phrase to a value, for everything that must be the same in all of a run's scripts.
    They are stored with the run, so a change to their wording would make every stored run a mismatch.
    """

    def __init__(
        self,
        model: nn.Module,
        tensors: ModelTensors,
        *,
        training: BatchLoader,
        validation: BatchLoader | None,
        optimizer: Optimizer,
        scheduler: LRScheduler | None,
        clip_norm: float | None,
        settings: Json,
        max_steps: int | None,
    ) -> None:
        self.tensors = tensors
        steps = -(-training.row_count // settings["batch_size"]) * settings["epochs"]
        self.rates = learning_rates(optimizer, scheduler, min(steps, max_steps or steps))[:, list(tensors.groups)]
        # The server only displays the `lr` of a group's spec, and requires it to be above 0.
        peak_rates = [float(rates.max()) or 1.0 for rates in self.rates.T]
        specs = [group_spec(optimizer, index, lr) for index, lr in zip(tensors.groups, peak_rates, strict=True)]
        groups = list(zip(specs, tensors.groups.values(), strict=True))

        facts = _model_facts(model, tensors)
        for index, (spec, names) in enumerate(groups):
            facts[f"the optimizer of group {index}"] = f"{spec} on {len(names)}"
        facts["the number of running statistics"] = str(len(tensors.statistics))
        facts["clip_norm"] = str(clip_norm)
        facts |= {key: str(value) for key, value in settings.items()}
        facts["the checksum of the rates"] = hashlib.sha256(self.rates.float().numpy().tobytes()).hexdigest()[:12]
        for name, loader in (("the training set", training), ("the validation set", validation)):
            if loader:
                facts[f"the length of {name}"] = str(loader.row_count)
                facts[f"the checksum of some rows of {name}"] = loader.checksum()
        self.manifest: Json = {
            "format": MANIFEST_FORMAT,
            "settings": settings | {"optimizer": specs[0] | {"clip_norm": clip_norm}},
            "rows": training.row_count,
            "validation_rows": validation.row_count if validation else 0,
            "groups": [{"optimizer": spec, "tensors": names} for spec, names in groups],
            "statistics": tensors.statistics,
            "counters": tensors.counters,
            "aliases": tensors.aliases,
            "facts": facts,
        }

    def to_file(self) -> IO[bytes]:
        """Returns an open safetensors file that has no name, so that nothing is left of it if the script is killed."""
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in self.tensors.by_name.items()}
        metadata = {MANIFEST_KEY: json.dumps(self.manifest)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "origin.safetensors")
            safetensors.torch.save_file(tensors | {RATES_TENSOR: self.rates.contiguous()}, path, metadata)
            return path.open("rb")

    def check_matches(self, run_manifest: Json) -> None:
        """Raises a Mismatch that names the first few facts in which this script differs from the run."""
        ours = self.manifest["facts"]
        theirs = run_manifest.get("facts", {})
        differences = [
            f"{fact} is {ours.get(fact, 'absent')} here, and {theirs.get(fact, 'absent')} in the run"
            for fact in theirs | ours
            if ours.get(fact) != theirs.get(fact)
        ]
        if differences:
            omitted = len(differences) - MAX_DIFFERENCES_SHOWN
            more = f"; and {omitted} more" if omitted > 0 else ""
            raise Mismatch(f"the script differs from its run: {'; '.join(differences[:MAX_DIFFERENCES_SHOWN])}{more}")


class InitialStateExchange:
    """Moves the initial state between the script and its run. Call `offer`, then `load` at each join, then `close`."""

    def __init__(self, session: Session, state: InitialState) -> None:
        self._session = session
        self._state = state
        # The file that this script uploaded, which saves it the download when it first joins.
        self._uploaded: IO[bytes] | None = None
        # The native worker turns what `load` raises into a RuntimeError, so the original is kept here.
        self.mismatch: Mismatch | None = None

    def offer(self, view: Json) -> None:
        """Uploads the state if the run has none. If the run has ended, nobody will join it, so compares them now."""
        has_model = view["total_steps"] is not None
        if self._session.had_already_ended:
            if has_model:
                with self._session.download("origin") as file:
                    self._state.check_matches(_read_manifest(file))
        elif not has_model:
            self._uploaded = self._state.to_file()
            self._session.upload_origin(self._uploaded)
            if not self._session.has_supplied_model:
                self.close()

    def load(self, run_manifest: Json) -> None:
        """Checks the script against the run, and copies the run's first weights into the model."""
        try:
            self._state.check_matches(run_manifest)
        except Mismatch as mismatch:
            self.mismatch = mismatch
            raise
        with self._uploaded or self._session.download("origin") as file:
            self._uploaded = None
            load_weights(self._state.tensors, file)

    def close(self) -> None:
        if self._uploaded:
            self._uploaded.close()
            self._uploaded = None


def load_weights(tensors: ModelTensors, file: IO[bytes]) -> None:
    """Copies the tensors of a run's safetensors file into the model's, one at a time."""
    with _open_safetensors(file) as stored:
        names = set(stored.keys())
        for name, tensor in tensors.by_name.items():
            if name not in names or (found := stored.get_tensor(name)).shape != tensor.shape:
                raise Mismatch(f"the script differs from its run, which has no tensor {name} of {list(tensor.shape)}")
            tensor.data.copy_(found)


def _model_facts(model: nn.Module, tensors: ModelTensors) -> dict[str, str]:
    facts = {f"the module {name or 'itself'}": type(module).__name__ for name, module in model.named_modules()}
    facts |= {f"the tensor {name}": f"{each.dtype} {list(each.shape)}" for name, each in tensors.by_name.items()}
    facts |= {f"the tie of {alias}": name for alias, name in tensors.aliases.items()}
    facts |= {f"the place of {name} among those trained": str(index) for index, name in enumerate(tensors.trained)}
    return facts


def _open_safetensors(file: IO[bytes]) -> Any:
    # The library opens files only by a path, and these files have no name.
    return safetensors.safe_open(f"/dev/fd/{file.fileno()}", framework="pt")


def _read_manifest(file: IO[bytes]) -> Json:
    with _open_safetensors(file) as stored:
        return dict(json.loads(stored.metadata()[MANIFEST_KEY]))
