"""Which naming schemes the metrics are given in."""

from functools import partial

from ..metrics import Scheme
from ..metrics.native import native_scheme
from ..settings.monitor import SamplerSettings, SchemeSettings


def build_schemes(settings: SamplerSettings) -> list[Scheme]:
    if not isinstance(settings, SchemeSettings):
        return [native_scheme]
    schemes: list[Scheme] = [] if settings.compat_only else [native_scheme]
    if "dcgm" in settings.compat:
        from ..metrics.compat.dcgm import dcgm_scheme

        host_labels, per_pod = settings.compat_dcgm_host_label, settings.compat_dcgm_per_pod
        schemes.append(partial(dcgm_scheme, host_labels=host_labels, per_pod=per_pod))
    if "nvidia_smi" in settings.compat:
        from ..metrics.compat.nvidia_smi import FailedScrapes, nvidia_smi_scheme

        schemes += [partial(nvidia_smi_scheme, with_pids=settings.collector_processes), FailedScrapes()]
    return schemes
