"""Which naming schemes the metrics are given in."""

from functools import partial

from ..metrics import Scheme
from ..metrics.native import native_scheme
from ..settings.compat import CompatSettings
from .reading import SamplerSettings


class SchemeSettings(CompatSettings, SamplerSettings):
    """The flags that choose and shape the schemes."""

    @property
    def groups(self) -> frozenset[str]:
        return super().groups | ({"compat"} - set(self.collector_disable) if self.compat else set())


def build_schemes(settings: SchemeSettings) -> list[Scheme]:
    schemes: list[Scheme] = [] if settings.compat_only else [native_scheme]
    if "dcgm" in settings.compat:
        from ..metrics.compat.dcgm import dcgm_scheme

        host_labels, per_pod = settings.compat_dcgm_host_label, settings.compat_dcgm_per_pod
        schemes.append(partial(dcgm_scheme, host_labels=host_labels, per_pod=per_pod))
    if "nvidia_smi" in settings.compat:
        from ..metrics.compat.nvidia_smi import nvidia_smi_scheme

        schemes.append(partial(nvidia_smi_scheme, with_pids=settings.collector_processes))
    return schemes
