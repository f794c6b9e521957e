"""The driver's units. The bounds are far beyond any real GPU: they catch sentinels and junk, not bad news."""

from .rows import Unit

FLAG = Unit("0 or 1", 0, 1)
CODE = Unit("code", 0, 255)
PSTATE = Unit("code", 0, 15)
BITS = Unit("bit mask", 0, 2**31)
COUNT = Unit("count", 0, 2**53)
COUNT_32 = Unit("count", 0, 2**32 - 2)
SMALL_COUNT = Unit("count", 0, 2**20)
LINK_SIZE = Unit("count", 1, 64, zero_is_absent=True)
PERCENT = Unit("ratio", 0, 100, per=100)
FAN_PERCENT = Unit("ratio", 0, 250, per=100)  # a fan can be driven past its nominal maximum
BYTES = Unit("bytes", 0, 2**50)
CAPACITY_BYTES = Unit("bytes", 1, 2**50)
TRAFFIC_KIB = Unit("bytes", 0, 2**56, times=1024)
KIB_PER_SECOND = Unit("bytes per second", 0, 2**31, times=1024)
MILLIWATTS = Unit("watts", 0, 10_000_000, per=1000)
MILLIJOULES = Unit("joules", 1, 2**56, per=1000, zero_is_absent=True)  # a stray 0 would also pass for a reset
CELSIUS = Unit("°C", -60, 200)
NONZERO_CELSIUS = Unit("°C", 1, 200, zero_is_absent=True)
MARGIN_CELSIUS = Unit("°C", -200, 200)
MEGAHERTZ = Unit("hertz", 0, 100_000, times=1_000_000)
SECONDS = Unit("seconds", 0, 2**32 - 2)
NANOSECONDS = Unit("seconds", 0, 2**62, per=1_000_000_000)
MICROSECONDS = Unit("seconds", 0, 2**32 - 2, per=1_000_000)
GPM_PERCENT = Unit("seconds", 0, 100, per=100)
GPM_MIB_PER_SECOND = Unit("bytes", 0, 2**24, times=2**20)
