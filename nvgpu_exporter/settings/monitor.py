"""The settings of a `Monitor`, joined from their topics. Flags are listed from the last base class to the first."""

from .compat import CompatSettings
from .demo import DemoSettings
from .health import HealthSettings
from .history import RecordingSettings, StateSettings
from .publish import PublishSettings
from .reading import ReadingSettings
from .workloads import WorkloadSettings


class SamplerSettings(StateSettings, WorkloadSettings, HealthSettings, DemoSettings, ReadingSettings):
    """The settings for reading this machine. Those of every command that does so derive from this."""

    @property
    def has_state_folder(self) -> bool:
        """A demo or a replay has none by default, so that it never mixes with this machine's history."""
        return self.state_dir is not None or self.source == "nvml"


class SchemeSettings(CompatSettings, SamplerSettings):
    """The settings for reading this machine, with the choice of metric names."""

    @property
    def groups(self) -> frozenset[str]:
        if not self.compat or "compat" in self.collector_disable:
            return super().groups
        needed = {"compat", "nvidia_smi"} if "nvidia_smi" in self.compat else {"compat"}
        return super().groups | (needed - set(self.collector_disable))


class MonitorSettings(PublishSettings, RecordingSettings, SchemeSettings):
    """The settings that `Monitor(...)` accepts."""

    @property
    def lets_gpus_sleep(self) -> bool:
        """A scheduler gives no work to a GPU that it is not told of, so nothing would ever wake it."""
        return self.gpu_sleep and not self.publishes
