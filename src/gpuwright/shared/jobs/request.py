"""What a person asks for with `job run`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gpuwright.shared.values import NodeName, duration, matching
from gpuwright.shared.workspaces import workspace_settings
from gpuwright.shared.workspaces.pod_keys import PodKeys
from gpuwright.shared.workspaces.team_settings import PersonName, ShortName
from gpuwright.shared.workspaces.workspace_settings import Profile

MAX_COMMAND_BYTES = 1 << 16


def _command(words: tuple[str, ...]) -> tuple[str, ...]:
    if not (words and words[0]):
        raise ValueError("give the command after --, as in `-- python train.py`")
    if any(re.search("[\0\ud800-\udfff]", word) for word in words):
        raise ValueError("the command is not text")
    if sum(len(word.encode()) + 1 for word in words) > MAX_COMMAND_BYTES:
        raise ValueError(f"the command takes over {MAX_COMMAND_BYTES >> 10} KiB. Put it into a script")
    return words


def _label(value: Any) -> Any:
    return re.sub(r"[^a-z0-9]+", "-", value.lower())[:40].strip("-") if isinstance(value, str) else value


class JobRequest(PodKeys):
    command: Annotated[tuple[str, ...], AfterValidator(_command)] = Field(
        description="The program and its arguments. No shell reads them."
    )
    user: PersonName = Field(description="Its owner.")
    team: ShortName | None = Field(None, description="Which of the owner's teams it counts against.")
    name: Annotated[str, BeforeValidator(_label)] = Field("", description="A word for the job's name.")
    time: Annotated[int, BeforeValidator(duration), Field(ge=1, lt=1 << 31)] | None = Field(
        None, description="Its time limit, such as 90m or 2d."
    )
    home: bool = Field(True, description="Mount the owner's home.")
    workspace: ShortName | None = Field(None, description="The workspace whose home and image it gets.")
    workdir: Annotated[str, matching(r"[^\x00-\x1f]{1,4000}", "a folder")] | None = Field(
        None, description="The folder to start in. Default: the home."
    )
    node: NodeName | None = Field(None, description="Only this Node.")
    borrow: bool = Field(True, description="Let it start on a borrowed GPU, which it may have to give back.")

    @classmethod
    def with_profile(cls, keys: Mapping[str, Any], profiles: Mapping[str, Profile]) -> Self:
        """Return a request whose keys may name a profile. What that says only of workspaces is left out."""
        only_in_profiles = {"profile", *Profile.model_fields} - cls.model_fields.keys()
        filled = workspace_settings.with_profile(keys, profiles)
        return cls(**{key: value for key, value in filled.items() if key not in only_in_profiles})

    @model_validator(mode="after")
    def _fits_a_job(self) -> Self:
        if self.orion:
            raise ValueError("a job cannot ask OrionX for its GPU")
        if self.workspace and not self.home:
            raise ValueError("a job without a home names no workspace")
        if (self.gpu_percent or self.on_demand) and not self.gpu_mem:
            raise ValueError("gpu_percent and on_demand are for a share, so give gpu_mem with them")
        if self.gpu_model and not (self.gpu_mem or self.gpus):
            raise ValueError("a card model needs a share or whole cards")
        return self
